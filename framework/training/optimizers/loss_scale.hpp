#pragma once

#include <optional>
#include <vector>

#include <lamina/training/model.hpp>

namespace lamina::detail {

/// Dynamic loss scaling, as in torch.amp.GradScaler. It lifts small gradients into the range of f16.
class LossScale {
 public:
  std::vector<NamedVariable> state() const;

  Value scaled(Value loss) const;
  /// Takes the scale out of `gradients`, or zeroes them if one has overflowed. `due` says whether an update
  /// follows this call. Returns whether all calls since the last update were free of overflow.
  Value unscale(std::vector<std::optional<Value>>& gradients, std::optional<Value> due) const;

 private:
  Variable scale_{65536.0};
  /// The updates since the scale last changed.
  Variable steady_{0.0};
  /// 1 if a call has overflowed while gradients accumulate.
  Variable overflowed_{0.0};
};

}  // namespace lamina::detail
