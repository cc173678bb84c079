// A kernel, its layer and the training loop may share one file, which nvcc must be able to compile.

#include <lamina/cuda.hpp>
#include <lamina/lamina.hpp>
using namespace lamina;

__global__ void negate(const float* in, float* out) { out[blockIdx.x] = -in[blockIdx.x]; }

struct Negate {
  Value operator()(Scope& /*self*/, Value x) const {
    const CustomOp op{.name = "negate", .cuda = [](const OpCall& call) {
                        launch(negate, {.grid = call.output_shape().size(), .stream = call.stream()},
                               call.input<float>(0).data(), call.output<float>().data());
                      }};
    return op({x}, x.shape(), x.dtype());
  }
};

double train(const Dataset& data, const Tensor& x) {
  Model model(input(4) | Negate{} | linear(4) | relu() | residual(linear(4)));
  fit(model, data, mse(), Adam{});
  return Step([&](Value batch) { return sum(model(batch)); })(x).item();
}
