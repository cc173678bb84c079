// Shows that memory stays flat: in a long run, while a data set streams, and while a model predicts on ever
// new shapes.

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include <lamina/lamina.hpp>

#include "examples/support/flags.hpp"
#include "examples/support/json_line.hpp"

namespace {

using namespace lamina;
using Clock = std::chrono::steady_clock;

constexpr auto network =
    input(3, 32, 32) | conv2d(8, 3, {.stride = 2}) | relu() | global_avg_pool() | linear(10);

/// Images of 12 KB, each as bright as its class.
class Shades final : public Source {
 public:
  explicit Shades(std::int64_t size) : size_(size) {}
  std::int64_t size() const override { return size_; }
  std::vector<Tensor> sample(std::int64_t index) const override {
    const auto label = static_cast<double>(index % 10);
    return {Tensor::full({3, 32, 32}, label / 10), Tensor::full({}, label, DType::i32)};
  }

 private:
  std::int64_t size_;
};

/// The peaks are those of the process so far, so growth shows from one line to the next.
void report(const std::string& test, std::int64_t count, Device device, Clock::time_point start) {
  device.synchronize();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const auto megabytes = [](double bytes) { return support::rounded(bytes / 1e6, 1); };
  const MemoryUsage memory = device.memory();
  support::print_json(
      {{"test", test},
       {"count", count},
       {"peak_resident_mb", megabytes(1024.0 * usage.ru_maxrss)},
       {"peak_buffers_mb", megabytes(memory.peak)},
       {"pool_mb", megabytes(memory.held)},
       {"device_free_mb", megabytes(memory.free)},
       {"seconds", support::rounded(std::chrono::duration<double>(Clock::now() - start).count(), 2)}});
}

void stream(Device device, std::int64_t samples) {
  for (const std::int64_t size : {samples, 10 * samples}) {
    const auto start = Clock::now();
    Model model(network, {.device = device});
    fit(model, Dataset(std::make_shared<Shades>(size)), cross_entropy(), Adam{},
        {.batch = 100, .progress = false});
    report("stream", size, device, start);
  }
}

/// Short epochs, so that validation and everything else between them comes often too.
void train(Device device, std::int64_t steps) {
  constexpr std::int64_t batch = 8;
  constexpr std::int64_t epoch_steps = 100;
  const Dataset data(Dataset(std::make_shared<Shades>(batch * epoch_steps)).read(0, batch * epoch_steps));
  Model model(network, {.device = device});
  const auto start = Clock::now();
  const FitCallback measure{.on_step = [&](FitState& state) { report("train", state.steps, device, start); },
                            .every = steps / 10};
  fit(model, data, cross_entropy(), Adam{},
      {.epochs = static_cast<int>(steps / epoch_steps),
       .batch = batch,
       .validation = data.subset({0, 1, 2}),
       .progress = false,
       .augment = {random_flip()},
       .callbacks = {measure}});
}

/// Each call takes one of the 16 newest shapes, of which more appear throughout.
void predict(Device device, std::int64_t calls, std::int64_t shapes) {
  const Model model(network, {.device = device});
  std::mt19937 random(1);
  const auto start = Clock::now();
  for (std::int64_t call = 1; call <= calls; ++call) {
    const std::int64_t shape = call * shapes / calls + static_cast<std::int64_t>(random() % 16);
    model.predict(Tensor::full({1 + shape % 8, 3, 8 + shape % 25, 8 + shape % 23}, 0.5)).to(Device::cpu());
    if (call % std::max<std::int64_t>(calls / 10, 1) == 0) report("predict", call, device, start);
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::string test = "train";
  std::string device = "auto";
  std::int64_t steps = 100'000;
  std::int64_t samples = 100'000;
  std::int64_t calls = 1'000'000;
  std::int64_t shapes = 500;
  support::Flags flags(
      "Measures the peak memory of training, streaming or predicting, as one JSON line for each reading.");
  flags.one_of("--test", test, "What to measure", {"train", "stream", "predict"});
  flags.one_of("--device", device, "Where to run", {"auto", "cpu", "cuda"});
  flags.number("--steps", steps, "Steps of training", 100, 1'000'000'000);
  flags.number("--samples", samples, "Streams an epoch of this size, then one of ten times the size", 1);
  flags.number("--calls", calls, "Calls of predict", 1);
  flags.number("--shapes", shapes, "How many shapes those calls go through", 1, 4000);
  return flags.run(argc, argv, [&] {
    const Device chosen = device == "auto"   ? Device::best()
                          : device == "cuda" ? Device::cuda()
                                             : Device::cpu();
    if (test == "train") train(chosen, steps);
    if (test == "stream") stream(chosen, samples);
    if (test == "predict") predict(chosen, calls, shapes);
  });
}
