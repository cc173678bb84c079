// A constant network of 150 layers in a global model. Exits silently with 0 if it computes the right value.

#include <lamina/lamina.hpp>
using namespace lamina;

#define FIVE_TIMES(layers) layers layers layers layers layers
#define THREE_LAYERS | linear(2) | relu() | linear(1)

// 2 * 5 * 5 * 3 layers, joined from left to right as if they had been written out.
constexpr auto network = input(1) FIVE_TIMES(FIVE_TIMES(THREE_LAYERS THREE_LAYERS));
static_assert(network.output() == Shape{1});

const Model model(network, {.precision = Precision::f64});

int main() {
  // Each group of three layers adds 1.
  for (const auto& [path, variable] : model.parameters()) {
    const bool narrows = variable.shape()[0] == 1;
    variable.set(path.ends_with("bias") ? (narrows ? 1 : 0) : (narrows ? 0.5 : 1));
  }
  const bool numbered = model.parameters().back().path == "149.bias";
  return numbered && model.predict(Tensor::full({1, 1}, 7)).item() == 57 ? 0 : 1;
}
