#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <lamina/training/model.hpp>

namespace lamina {
namespace detail {
struct CacheState;
}

/// The keys and values of the tokens that one causal model has seen, so that it need only be given the new
/// ones. Copies share them.
class KeyValueCache {
 public:
  /// For `batch` sequences of up to `capacity` tokens. Each layer gets its memory at the first `extend`.
  KeyValueCache(std::int64_t batch, std::int64_t capacity);

  /// Inside a step: the model's output, in evaluation mode, for `tokens` [batch, steps, ...] that follow
  /// those held. With `counts` [batch], only so many of each sample's are kept, and the others are padding.
  Value extend(const Model& model, Value tokens, std::optional<Value> counts = std::nullopt) const;
  /// How many tokens each sequence holds, as i32 [batch]. Lowering that forgets the later ones.
  Variable lengths() const;

 private:
  std::shared_ptr<detail::CacheState> state_;
};

}  // namespace lamina
