// This spelling is public: it must keep compiling and running as it stands.
// clang-format off
#include <lamina/lamina.hpp>
using namespace lamina;

void one_step_in_double() {
  Model model(input(4) | linear(2), {.device = Device::cpu(), .precision = Precision::f64});
  model.load("from-pytorch.safetensors");
  Tensor x = read_npy("x.npy"), y(Shape{2, 2}, std::vector{0.0, 1.0, 1.0, 0.0});
  write_npy("out.npy", model.predict(x));
  fit(model, Dataset(x, y), mse(), Sgd{.rate = 0.1}, {.epochs = 1, .batch = 2, .shuffle = false});
  std::vector<double> bias = model.parameter("0.bias").buffer<double>().to_vector();
}
