#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
class Tap;
}

/// What passed a tap in one run of a step. The tensors are the receiver's own, on the step's device.
struct Tapped {
  Tensor activation;
  /// One for each backward pass that went through the tap, in program order.
  std::vector<Tensor> gradients;
};

class detail::Tap {
 public:
  using Unnumbered = void;
  using Callback = std::function<void(const Tapped&)>;

  explicit Tap(Callback callback);
  static constexpr Shape output(Shape in) { return in; }
  Value operator()(Scope& self, Value x) const;

 private:
  std::shared_ptr<const Callback> callback_;
};
/// Passes its input on, and shows it to `callback` after each run of the step. It changes no path.
detail::Tap tap(std::function<void(const Tapped&)> callback);

}  // namespace lamina
