// Times one training step of lenet in dlib, by the method of torch_step.py.

#include <dlib/dnn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <iostream>
#include <random>
#include <string>

namespace {

using namespace dlib;

template <long Filters, int Padding, class Before>
using Stage = max_pool<2, 2, 2, 2, relu<add_layer<con_<Filters, 5, 5, 1, 1, Padding, Padding>, Before>>>;
using Lenet = loss_multiclass_log<
    fc<10, relu<fc<84, relu<fc<120, Stage<16, 0, Stage<6, 2, input<matrix<unsigned char>>>>>>>>>>;

void measure(bool take_turns) {
  constexpr std::size_t samples = 10'240;
  constexpr std::size_t batch = 128;
  std::mt19937 random(0);
  std::vector<matrix<unsigned char>> images(samples, matrix<unsigned char>(28, 28));
  std::vector<unsigned long> labels(samples);
  for (matrix<unsigned char>& image : images)
    std::generate(image.begin(), image.end(), [&] { return random() % 256; });
  std::generate(labels.begin(), labels.end(), [&] { return random() % 10; });

  Lenet net;
  std::vector<adam> solvers(Lenet::num_computational_layers, adam(0, 0.9, 0.999));
  std::size_t first = 0;
  double loss = 0;
  const auto microseconds_per_step = [&](int steps) {
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < steps; ++step, first = (first + batch) % samples) {
      loss = net.compute_parameter_gradients(&images[first], &images[first] + batch, &labels[first]);
      net.update_parameters(solvers, 1e-3);
    }
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
           steps;
  };
  microseconds_per_step(3);
  const auto turn = [&] {
    const int steps = std::max(1, static_cast<int>(0.15e6 / microseconds_per_step(1)));
    std::array<double, 5> times{};
    for (double& time : times) time = microseconds_per_step(steps);
    std::sort(times.begin(), times.end());
    std::printf(R"({"peer": "dlib", "workload": "lenet", "step_us": %.1f, "parameters": %zu, "loss": %.3f})"
                "\n",
                times[2], count_parameters(net), loss);
    std::fflush(stdout);
  };
  if (!take_turns) return turn();
  std::cout << "ready\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) turn();
}

}  // namespace

int main(int argc, char** argv) try {
  measure(argc > 1 && std::string(argv[1]) == "--wait");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
