// A custom op that the built-in ones can't express: the recurrence y[t] = x[t] + decay * y[t - 1].
// Its gradients are checked, and then a layer made of it learns the decays of three signals.

#include <lamina/cuda.hpp>
#include <lamina/lamina.hpp>

#include <cmath>
#include <iostream>
#include <random>

#include "examples/support/flags.hpp"

using namespace lamina;

namespace {

// x is [batch, channels, length] and decay is [channels]. A thread walks one row.
constexpr const char* scan_source = R"(
template <class T>
__global__ void scan(const T* x, const T* decay, T* y, int rows, int channels, int length, bool reversed) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  T state = 0;
  for (int step = 0; step < length; ++step) {
    const long at = long{row} * length + (reversed ? length - 1 - step : step);
    y[at] = state = x[at] + decay[row % channels] * state;
  }
}
template __global__ void scan(const float*, const float*, float*, int, int, int, bool);
template __global__ void scan(const double*, const double*, double*, int, int, int, bool);
)";

template <class T>
void scan_on_gpu(const OpCall& call, bool reversed) {
  const Kernel<const T*, const T*, T*, int, int, int, bool> kernel(
      Module::from_source(scan_source, call.stream().device()),
      std::is_same_v<T, double> ? "scan<double>" : "scan<float>");
  const Shape& shape = call.output_shape();
  const int rows = static_cast<int>(shape[0] * shape[1]);
  kernel({.grid = (rows + 127) / 128, .block = 128, .stream = call.stream()}, call.input<T>(0).data(),
         call.input<T>(1).data(), call.output<T>().data(), rows, shape[1], shape[2], reversed);
}

template <class T>
void scan_on_cpu(const OpCall& call, bool reversed) {
  const BufferView<const T> x = call.input<T>(0);
  const BufferView<const T> decay = call.input<T>(1);
  const BufferView<T> y = call.output<T>();
  const Shape& shape = call.output_shape();
  const std::int64_t length = shape[2];
  for (std::int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    T state = 0;
    for (std::int64_t step = 0; step < length; ++step) {
      const std::int64_t at = row * length + (reversed ? length - 1 - step : step);
      y[at] = state = x[at] + decay[row % shape[1]] * state;
    }
  }
}

Value scan(Value x, Value decay, bool reversed) {
  if (x.shape().rank() != 3 || decay.shape() != Shape{x.shape()[1]}) {
    throw Error("scan: needs [batch, channels, length] and [channels], but got " + to_string(x.shape()) +
                " and " + to_string(decay.shape()));
  }
  const bool wide = x.dtype() == DType::f64;
  const CustomOp op{
      .name = reversed ? "reversed scan" : "scan",
      .cpu = [=](const OpCall& call) { (wide ? scan_on_cpu<double> : scan_on_cpu<float>)(call, reversed); },
      .cuda = [=](const OpCall& call) { (wide ? scan_on_gpu<double> : scan_on_gpu<float>)(call, reversed); },
      .gradient =
          [=](const std::vector<Value>& inputs, Value y, Value upstream) {
            // Gradients flow through the same recurrence, the other way.
            const Value for_x = scan(upstream, inputs[1], !reversed);
            const std::int64_t length = y.shape()[2];
            const Value earlier = slice(pad(y, 2, 1, 1), 2, reversed ? 2 : 0, reversed ? length + 2 : length);
            return std::vector{for_x, sum(for_x * earlier, {0, 2})};
          }};
  return op({x, decay}, x.shape(), x.dtype());
}

struct LeakySum {
  constexpr Shape output(Shape in) const { return in; }
  Value operator()(Scope& self, Value x) const {
    return scan(x, sigmoid(self.parameter("logit", Shape{x.shape()[1]}, zeros())), false);
  }
};

constexpr std::array true_decays{0.2, 0.6, 0.85};
constexpr int channels = true_decays.size();
constexpr int length = 16;

/// Noise, and its leaky sums with the true decays.
Dataset make_signals(int count) {
  std::mt19937 generator(1);
  std::normal_distribution<float> normal;
  const Shape shape{count, channels, length};
  std::vector<float> noise(shape.size());
  std::vector<float> sums(noise.size());
  for (std::size_t at = 0; at < noise.size(); ++at) {
    noise[at] = normal(generator);
    sums[at] = noise[at] + (at % length == 0 ? 0 : true_decays[at / length % channels] * sums[at - 1]);
  }
  return Dataset(Tensor(shape, noise), Tensor(shape, sums));
}

void run(Device device) {
  constexpr auto network = input(channels, length) | LeakySum{};
  const GradientReport report = check_gradients(network, {.device = device});
  std::cout << report << '\n';
  if (!report.passed()) throw Error("the gradient check failed");

  Model model(network, {.device = device});
  fit(model, make_signals(1024), mse(), Adam{.rate = 0.05}, {.epochs = 8});
  std::printf("learned decays:");
  for (const double logit : model.parameter("0.logit").to_vector<double>())
    std::printf(" %.2f", 1 / (1 + std::exp(-logit)));
  std::printf("\ntrue decays:   ");
  for (const double decay : true_decays) std::printf(" %.2f", decay);
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  std::string device = "auto";
  support::Flags flags("Checks the gradients of a custom op, and trains a layer that uses it.");
  flags.one_of("--device", device, "Where to run", {"auto", "cpu", "cuda"});
  return flags.run(argc, argv, [&] {
    run(device == "auto" ? Device::best() : device == "cuda" ? Device::cuda() : Device::cpu());
  });
}
