// This spelling is public: it must keep compiling and running as it stands.
// clang-format off
#include <lamina/lamina.hpp>
using namespace lamina;

constexpr auto lenet = input(1, 28, 28)
    | conv2d(6, 5, {.padding = 2}) | relu() | max_pool2d(2)
    | conv2d(16, 5) | relu() | max_pool2d(2)
    | flatten() | linear(120) | relu() | linear(84) | relu() | linear(10);
static_assert(lenet.output() == Shape{10});

int main(int, char** argv) {
  auto [train, test] = read_mnist(argv[1]);
  Model model(lenet);  // on the GPU where there is one
  fit(model, train, cross_entropy(), Adam{.rate = 5e-3}, {.epochs = 5, .batch = 128, .validation = test});
  model.save("lenet.safetensors");
}
