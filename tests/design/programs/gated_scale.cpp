// This spelling is public: it must keep compiling and running as it stands.
// clang-format off
#include <lamina/lamina.hpp>
using namespace lamina;

struct GatedScale {
  constexpr Shape output(Shape in) const { return in; }  // optional: lets the compiler check what follows
  Value operator()(Scope& self, Value x) const {
    Value gain = self.parameter("gain", Shape{x.shape()[1]}, ones());
    return x * gain * self.apply("gate", linear(x.shape()[1]) | sigmoid(), x);
  }
};

bool gradients_are_right() {
  GradientReport report = check_gradients(input(5) | GatedScale{} | linear(3), {.device = Device::cpu()});
  return report.passed();
}
