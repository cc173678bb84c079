// Times one training step of each workload, by the method of peers/torch_step.py.

#include <lamina/lamina.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <random>

#include "bench/workloads.hpp"
#include "examples/support/classifier.hpp"
#include "examples/support/json_line.hpp"

using namespace lamina;
using networks::vocabulary;
using networks::Workload;
using networks::workloads;
using support::rounded;

namespace {

using Clock = std::chrono::steady_clock;

struct Settings {
  support::Choices workloads = {"mlp",      "lenet",     "mnist-cnn",   "resnet20",
                                "resnet9",  "resnet18",  "odd-cnn",     "vgg",
                                "wide-mlp", "mobilenet", "transformer", "wide-transformer"};
  std::string device = "cuda";
  std::string precision = "bf16";
  std::int64_t batch = 0;
  std::int64_t threads = cpu_threads();
  bool wait = false;
  bool profile = false;
  bool predict = false;
  bool int8 = false;
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

template <class T>
Tensor random_integers(const Shape& shape, unsigned limit, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<T> values(shape.size());
  std::ranges::generate(values, [&] { return static_cast<T>(random() % limit); });
  return {shape, values};
}

/// Images with a label each, or tokens with a label for every one.
Dataset random_samples(const Input& input) {
  const std::int64_t count = input.shape.size() > 20'000 ? 1'024 : 10'240;
  const Shape shape = input.shape.inserted(0, count);
  if (input.indices)
    return Dataset(random_integers<std::uint8_t>(shape, vocabulary, 0),
                   random_integers<int>(shape, vocabulary, 1));
  return Dataset(random_integers<std::uint8_t>(shape, 256, 0), random_integers<int>({count}, 10, 1));
}

/// Gives the input and the target of each step.
std::function<std::vector<Value>()> feed_of(const Workload& work, const Model& model, std::int64_t batch) {
  const Input input = model.inputs()[0];
  const DType real = model.precision() == Precision::f64 ? DType::f64 : DType::f32;
  if (!work.fixed) {
    const auto batches = std::make_shared<Batches>(random_samples(input),
                                                   BatchOptions{.batch = batch, .device = model.device()});
    return [=] {
      const std::vector<Value> next = batches->next();
      return std::vector{input.indices ? next[0] : cast(next[0], real) / 64.0 - 2.0, next[1]};
    };
  }
  const Shape shape = input.shape.inserted(0, batch);
  const Shape output = summary(model).layers.back().outputs.at(0).inserted(0, batch);
  const Variable x(input.indices ? random_integers<int>(shape, work.fixed->vocabulary, 0)
                                 : uniform(-2, 2)(shape, 0).to(real));
  const Variable y(work.fixed->classes > 0 ? random_integers<int>(output.erased(-1), work.fixed->classes, 1)
                                           : uniform(-2, 2)(output, 1).to(real));
  return [=] { return std::vector<Value>{x, y}; };
}

/// One turn at once, or with `wait` one for each line of input.
void take_turns(bool wait, const std::function<void()>& turn) {
  if (!wait) return turn();
  std::cout << "ready\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) turn();
}

Device device_of(const Settings& settings) {
  return settings.device == "cuda" ? Device::cuda() : Device::cpu();
}

/// What the allocator handed out on a GPU, and the whole process on the CPU.
double peak_bytes(Device device) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return device.is_cuda() ? static_cast<double>(device.memory().peak)
                          : 1024.0 * static_cast<double>(usage.ru_maxrss);
}

/// From samples on the host to their outputs on the host.
void measure_prediction(const std::string& name, const Settings& settings) {
  Model model = workloads.at(name).build(
      {.device = device_of(settings), .precision = support::precision_named(settings.precision), .seed = 0});
  if (settings.int8) model = quantize(model);
  const Input input = model.inputs()[0];
  const Tensor sample =
      random_integers<int>(input.shape.inserted(0, std::max<std::int64_t>(1, settings.batch)), vocabulary, 0)
          .to(input.indices ? DType::i32 : DType::f32);
  std::array<double, 201> microseconds{};
  for (double& time : microseconds) {
    const Clock::time_point start = Clock::now();
    model.predict(sample).to_vector<float>();
    time = seconds_since(start) * 1e6;
  }
  std::ranges::sort(microseconds);
  support::print_json({{"peer", "lamina"},
                       {"workload", name},
                       {"device", settings.device},
                       {"precision", settings.int8 ? "int8" : settings.precision},
                       {"predict_us", rounded(microseconds[microseconds.size() / 2], 1)}});
}

void measure(const std::string& name, const Settings& settings) {
  const Workload& work = workloads.at(name);
  const Device device = device_of(settings);
  const Precision precision = support::precision_named(settings.precision);

  const Clock::time_point started = Clock::now();
  device.reset_peak_memory();
  const Model model = work.build({.device = device, .precision = precision, .seed = 0});
  const auto feed = feed_of(work, model, settings.batch > 0 ? settings.batch : work.batch);
  Optimizer optimizer(work.rule, model, {.clip_norm = work.clip_norm});
  Step step([&] {
    const std::vector<Value> batch = feed();
    const Value output = model(batch[0]);
    const Value loss =
        is_real(batch[1].dtype()) ? mse(output, batch[1]) : cross_entropy(output, batch[1], {.axis = -1});
    optimizer.minimize(loss);
    return loss;
  });
  Tensor loss;
  const auto seconds_per_step = [&](std::int64_t steps) {
    const Clock::time_point start = Clock::now();
    loss = step.repeat(steps);
    device.synchronize();
    return seconds_since(start) / steps;
  };
  seconds_per_step(3);
  const double ready = seconds_since(started);
  if (settings.profile) std::cerr << to_string(step.profile().kernels);

  take_turns(settings.wait, [&] {
    const auto steps = std::max<std::int64_t>(1, 0.15 / seconds_per_step(device.is_cuda() ? 5 : 1));
    std::array<double, 5> microseconds{};
    for (double& time : microseconds) time = seconds_per_step(steps) * 1e6;
    std::ranges::sort(microseconds);
    support::print_json({{"peer", "lamina"},
                         {"workload", name},
                         {"device", settings.device},
                         {"precision", settings.precision},
                         {"step_us", rounded(microseconds[microseconds.size() / 2], 1)},
                         {"min_us", rounded(microseconds.front(), 1)},
                         {"max_us", rounded(microseconds.back(), 1)},
                         {"ready_s", rounded(ready, 1)},
                         {"parameters", support::count_parameters(model)},
                         {"loss", rounded(loss.item(), 3)},
                         {"peak_mb", rounded(peak_bytes(device) / 1e6, 0)}});
  });
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  support::Flags flags("Times one training step of each workload; prints a JSON line per workload.");
  flags.some_of("--workloads", settings.workloads, "The networks to time", support::keys_of(workloads));
  flags.one_of("--device", settings.device, "Where they run", {"cpu", "cuda"});
  flags.one_of("--precision", settings.precision, "How they compute", support::precision_names());
  flags.number("--batch", settings.batch, "Samples in a step, in place of each workload's own", 1);
  flags.number("--threads", settings.threads, "Threads on the CPU", 1);
  flags.toggle("--wait", settings.wait, "Take turns with other processes, as bench/compare asks");
  flags.toggle("--profile", settings.profile, "Print each kernel's time on standard error");
  flags.toggle("--predict", settings.predict, "Time a prediction instead, of one sample by default");
  flags.toggle("--int8", settings.int8, "With --predict, quantise the network first");
  return flags.run(argc, argv, [&] {
    set_cpu_threads(static_cast<int>(settings.threads));
    for (const std::string& name : settings.workloads)
      (settings.predict ? measure_prediction : measure)(name, settings);
  });
}
