#include <algorithm>
#include <map>

#include <lamina/graph/scope.hpp>
#include <lamina/plan/step.hpp>
#include <lamina/training/dataset.hpp>
#include <lamina/training/model.hpp>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/samples.hpp"

namespace lamina {

using detail::fail;
using detail::VariableState;

struct Batches::State {
  std::int64_t samples;
  std::int64_t batch;
  bool shuffle;
  std::vector<Variable> fields;
  Variable seed;
  /// Samples handed out since the start.
  Variable cursor;
  /// For the host's iteration, by batch size.
  std::map<std::int64_t, Step> fetches = {};

  std::int64_t position() const {
    const std::int64_t position = cursor.to_vector<std::int64_t>()[0];
    if (position < 0) fail("the cursor of a data set can't be negative, but is {}", position);
    return position;
  }

  std::vector<Value> next(std::int64_t count) const {
    const detail::Origin origin("data");
    const Value position = cursor + arange(count, DType::i64);
    cursor.assign(cursor + count);
    const Value epoch = detail::quotient(position, samples);
    Value rows = position - epoch * samples;
    if (shuffle) rows = detail::shuffle(rows, samples, detail::mix(seed, epoch));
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
  const auto number = [&](std::int64_t value) {
    return VariableState::adopt(Tensor(Shape{}, std::vector{value}).to(device));
  };
  std::vector<Variable> fields;
  for (const Tensor& field : detail::Samples::of(data).source ? data.read(0, data.size()) : data.fields())
    fields.push_back(VariableState::adopt(field.to(device)));
  state_ = std::make_unique<State>(State{data.size(), std::min(options.batch, data.size()), options.shuffle,
                                         std::move(fields), number(static_cast<std::int64_t>(options.seed)),
                                         number(0)});
}

Batches::Batches(Batches&&) noexcept = default;
Batches& Batches::operator=(Batches&&) noexcept = default;
Batches::~Batches() = default;

Batches::State& Batches::self() const {
  if (!state_) fail("these batches have been moved from");
  return *state_;
}

std::vector<Value> Batches::next(std::optional<std::int64_t> count) {
  return self().next(count.value_or(self().batch));
}

std::int64_t Batches::size() const { return detail::divide_up(self().samples, self().batch); }

std::int64_t Batches::epoch() const { return self().position() / self().samples; }

std::vector<NamedVariable> Batches::state() const {
  return {{"seed", self().seed}, {"cursor", self().cursor}};
}

Batches::Iterator Batches::begin() { return {*this, self().samples - self().position() % self().samples}; }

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
  const Results fetched =
      state.fetches.try_emplace(count, [&state, count] { return state.next(count); }).first->second();
  fields_.assign(fetched.begin(), fetched.end());
  return *this;
}

}  // namespace lamina
