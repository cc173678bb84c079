#include <lamina/training/key_value_cache.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/cache_state.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {

KeyValueCache::KeyValueCache(std::int64_t batch, std::int64_t capacity) {
  if (batch < 1 || capacity < 1 || capacity > 1 << 24)
    detail::fail("a key-value cache needs a positive batch and room for 1 to 2^24 tokens, not {} and {}",
                 batch, capacity);
  state_ = std::make_shared<detail::CacheState>(
      detail::CacheState{capacity, Variable(Tensor::full({batch}, 0, DType::i32))});
}

Variable KeyValueCache::lengths() const {
  if (!state_) detail::fail("this KeyValueCache has been moved from");
  return state_->lengths;
}

Value KeyValueCache::extend(const Model& model, Value tokens, std::optional<Value> counts) const {
  const Value held = lengths();
  const Shape shape = tokens.shape();
  if (shape.rank() < 2 || shape[0] != held.shape()[0] || shape[1] > state_->capacity)
    detail::fail("the key-value cache is for {} sequence(s) of up to {} tokens, but was given {}",
                 held.shape()[0], state_->capacity, shape);
  detail::Trace& trace = detail::Trace::current();
  const std::int64_t room = state_->capacity - shape[1];
  trace.refuse(held < 0 || held > room,
               fmt::format("the key-value cache has no room for {} more of its {} tokens", shape[1],
                           state_->capacity));
  detail::CachePass pass{state_.get(), unsqueeze(clamp(held, 0, room), 1) + arange(shape[1])};
  const auto restore = [outer = std::exchange(trace.step.cache, &pass)](detail::StepContext* step) {
    step->cache = outer;
  };
  const std::unique_ptr<detail::StepContext, decltype(restore)> active(&trace.step, restore);
  const Value output = model(tokens, Mode::eval);
  if (pass.calls.empty()) detail::fail("the model has no causal attention that could use a key-value cache");
  if (counts) detail::within_lengths("extend", *counts, shape[0], shape[1]);
  state_->lengths.assign(held + counts.value_or(shape[1]));
  return output;
}

}  // namespace lamina
