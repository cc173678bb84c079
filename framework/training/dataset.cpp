#include <lamina/training/dataset.hpp>

#include <algorithm>
#include <map>

#include <lamina/graph/scope.hpp>
#include <lamina/plan/step.hpp>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {

using detail::fail;
using detail::VariableState;

Dataset::Dataset(std::vector<Tensor> fields) : fields_(std::move(fields)) {
  if (fields_.empty()) fail("a data set needs at least one field");
  for (const Tensor& field : fields_) {
    if (field.shape().rank() == 0 || field.shape()[0] != fields_[0].shape()[0]) {
      fail("every field of a data set needs one row per sample, but there are {} and {}", fields_[0].shape(),
           field.shape());
    }
  }
}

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
  for (const Tensor& field : data.fields()) fields.push_back(VariableState::adopt(field.to(device)));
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

Batches::Iterator Batches::begin() {
  const State& state = self();
  const std::int64_t start = detail::round_up(state.cursor.to_vector<std::int64_t>()[0], state.samples);
  state.cursor.set(Tensor(Shape{}, std::vector{start}));
  return {*this, state.samples};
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
  const Results fetched =
      state.fetches.try_emplace(count, [&state, count] { return state.next(count); }).first->second();
  fields_.assign(fetched.begin(), fetched.end());
  return *this;
}

}  // namespace lamina
