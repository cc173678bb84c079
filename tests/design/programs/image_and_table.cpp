// This spelling is public: it must keep compiling and running as it stands.
// clang-format off
#include <lamina/lamina.hpp>
using namespace lamina;

void image_and_table(const Tensor& images, const Tensor& rows, const Tensor& prices) {
  Model model(inputs(input(1, 28, 28), input(4)), [](Scope& self, Value image, Value row) {
    Value seen = self.apply("eye", conv2d(8, 3) | relu() | global_avg_pool(), image);
    return self.apply("head", linear(1), seen + self.apply("table", linear(8), row));
  });
  fit(model, Dataset(images, rows, prices), mse(), Adam{}, {.epochs = 10});
}
