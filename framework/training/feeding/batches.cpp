#include <algorithm>
#include <map>

#include <lamina/graph/scope.hpp>
#include <lamina/plan/step.hpp>
#include <lamina/training/dataset.hpp>
#include <lamina/training/model.hpp>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/feeding/loader.hpp"
#include "framework/training/feeding/ragged_source.hpp"
#include "framework/training/feeding/samples.hpp"

namespace lamina {

using detail::fail;
using detail::VariableState;

namespace {

bool must_stream(const detail::Samples& samples, Device device) {
  if (samples.source) return true;
  std::size_t bytes = 0;
  for (const Tensor& field : samples.fields) bytes += field.device() == device ? 0 : detail::bytes_of(field);
  const MemoryUsage memory = device.memory();
  return bytes > (memory.free + memory.held - std::min(memory.current, memory.held)) / 2;
}

Dataset on_host(const Dataset& data) {
  if (detail::Samples::of(data).source) return data;
  std::vector<Tensor> fields = data.fields();
  for (Tensor& field : fields) field = field.to(Device::cpu());
  return Dataset(fields);
}

Variable variable_of_samples(const Tensor& tensor) {
  // Kernels load vectors from the start of a tensor, which may be borrowed.
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(detail::address_of(tensor)) % 16 == 0;
  const Variable variable =
      VariableState::adopt(is_aligned || !tensor.device().is_cuda() ? tensor : tensor.clone());
  VariableState::of(variable).holds_samples = true;
  return variable;
}

std::int64_t position_of(const Variable& cursor) {
  const std::int64_t position = cursor.to_vector<std::int64_t>()[0];
  if (position < 0 || position > std::int64_t{1} << 62)
    fail("the cursor of a data set must be from 0 to 2^62, but is {}", position);
  return position;
}

}  // namespace

struct Batches::State {
  std::int64_t samples;
  std::int64_t batch;
  bool shuffle;
  // While streaming these two are on the host, which can then follow them without waiting for the device.
  Variable seed;
  /// Samples handed out since the start.
  Variable cursor;
  /// A set is here, on the device, or streams through `loader`, or is `ragged`.
  std::vector<Variable> fields = {};
  std::shared_ptr<detail::LoaderOfProcess> loader = nullptr;
  std::optional<detail::RaggedBatches> ragged = std::nullopt;
  /// For the host's iteration, by batch size.
  std::map<std::int64_t, Step> fetches = {};

  std::vector<Value> next(std::int64_t count) const {
    if (count < 1) fail("next: the count must be positive, not {}", count);
    if (ragged)
      fail("next: a ragged data set's batches differ in shape, so loop over them and pass each to the step");
    const detail::Origin origin("data");
    const std::vector<Value> values = loader ? stream(count) : gather(count);
    for (const Value value : values)
      detail::Trace::current().step.batches.push_back({value, loader != nullptr});
    detail::Trace::current().step.wants_ranks = true;
    return values;
  }

  std::vector<Value> stream(std::int64_t count) const {
    const std::vector<Tensor> tensors = loader->get().make_fields(count);
    const detail::Ranks* ranks = detail::Trace::current().step.ranks;
    const detail::Shard shard =
        ranks != nullptr && count > 1 ? ranks->shard_of(count) : detail::Shard{0, count};
    const auto move = [cursor = cursor](std::int64_t by) { *cursor.buffer<std::int64_t>().data() += by; };
    const auto provide = [=, loader = loader, seed = seed, cursor = cursor] {
      loader->get().take(seed.to_vector<std::int64_t>()[0], position_of(cursor), tensors, shard);
      move(count);
    };
    detail::Trace::current().step.infeeds.push_back({provide, [=] { move(-count); }});
    std::vector<Value> values;
    values.reserve(tensors.size());
    for (const Tensor& tensor : tensors) values.emplace_back(variable_of_samples(tensor));
    return values;
  }

  std::vector<Value> gather(std::int64_t count) const {
    const Value position = cursor + arange(count, DType::i64);
    cursor.assign(cursor + count);
    const Value epoch = detail::quotient(position, samples);
    const Value place = position - epoch * samples;
    // Both stay in range, whatever the cursor was set to.
    const Value rows =
        shuffle ? detail::shuffle(place, samples, detail::mix(seed, epoch)) : maximum(place, 0);
    std::vector<Value> gathered;
    gathered.reserve(fields.size());
    for (const Variable& field : fields) gathered.push_back(detail::take(field, 0, rows));
    return gathered;
  }
};

Batches::Batches(const Dataset& data, const BatchOptions& options) {
  if (data.size() == 0) fail("the data set is empty");
  if (options.batch < 1) fail("the batch size must be positive, not {}", options.batch);
  const Device device = options.device ? *options.device : Device::best();
  const bool streams = options.stream || must_stream(detail::Samples::of(data), device);
  const auto number = [&](std::int64_t value) {
    return VariableState::adopt(detail::scalar_tensor(value).to(streams ? Device::cpu() : device));
  };
  state_ = std::make_shared<State>(State{data.size(), std::min(options.batch, data.size()), options.shuffle,
                                         number(static_cast<std::int64_t>(options.seed)), number(0)});
  if (detail::RaggedSource::of(data) != nullptr) {
    self().ragged.emplace(data, self().batch, options.shuffle);
  } else if (streams) {
    self().loader =
        std::make_shared<detail::LoaderOfProcess>([=, samples = on_host(data), batch = self().batch] {
          return new detail::Loader(samples, batch, options.shuffle, device);
        });
  } else {
    for (const Tensor& field : data.fields()) self().fields.push_back(variable_of_samples(field.to(device)));
  }
}

std::vector<Value> Batches::next(std::optional<std::int64_t> count) {
  return self().next(count.value_or(self().batch));
}

std::int64_t Batches::size() const { return detail::divide_up(self().samples, self().batch); }

std::int64_t Batches::epoch() const { return position_of(self().cursor) / self().samples; }

std::vector<NamedVariable> Batches::state() const {
  return {{"seed", self().seed}, {"cursor", self().cursor}};
}

Batches::Layout Batches::layout() const { return {self().samples, self().batch, self().shuffle}; }

Batches::Iterator Batches::begin() {
  return {*this, self().samples - position_of(self().cursor) % self().samples};
}

Batches::Iterator::Iterator(Batches& batches, std::int64_t remaining)
    : batches_(&batches), remaining_(remaining) {
  ++*this;
}

Batches::Iterator& Batches::Iterator::operator++() {
  State& state = batches_->self();
  const std::int64_t count = std::min(remaining_, state.batch);
  fields_.clear();
  if (count == 0) return *this;
  remaining_ -= count;
  if (state.ragged) {
    fields_ = state.ragged->take(state.seed.to_vector<std::int64_t>()[0], position_of(state.cursor), count);
    *state.cursor.buffer<std::int64_t>().data() += count;
    return *this;
  }
  const Results fetched =
      state.fetches
          .try_emplace(
              count, [&state, count] { return state.next(count); }, StepOptions{.distributed = false})
          .first->second();
  fields_.assign(fetched.begin(), fetched.end());
  return *this;
}

}  // namespace lamina
