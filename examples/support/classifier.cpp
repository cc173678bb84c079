#include "examples/support/classifier.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "examples/support/json_line.hpp"

namespace support {

using namespace lamina;

namespace {

void check_writable(const std::filesystem::path& file) {
  const std::filesystem::path folder = file.parent_path() / ".";
  if (std::filesystem::exists(file) && !std::filesystem::is_regular_file(file)) {
    throw Error(fmt::format("{}: can't write: not a regular file", file.string()));
  }
  if (::access(folder.c_str(), W_OK) != 0) {
    throw Error(fmt::format("{}: can't write: its folder is missing or read-only", file.string()));
  }
}

}  // namespace

void add_flags(Flags& flags, Settings& settings, const Choices& models) {
  flags.path("--data", settings.data, "The folder that holds the data set");
  flags.one_of("--model", settings.model, "The network", models);
  flags.one_of("--device", settings.device, "auto is the GPU where there is one", {"auto", "cpu", "cuda"});
  flags.one_of("--precision", settings.precision, "By default bf16 on a GPU that has it, else f32",
               precision_names());
  flags.number("--epochs", settings.epochs, "Passes over the training set", 1);
  flags.number("--batch", settings.batch, "Samples in a step", 1);
  flags.number("--seed", settings.seed, "Fixes the initial weights, shuffling, augmentation and dropout", 0,
               std::numeric_limits<std::int64_t>::max());
  flags.path("--save", settings.save, "Write the trained weights to this file, as safetensors");
  flags.toggle("--json", settings.json, "End with the results as a line of JSON");
}

std::future<ModelOptions> start_device(const Settings& settings) {
  return std::async(std::launch::async, [settings] {
    const Device named = settings.device == "cuda" ? Device::cuda() : Device::cpu();
    const Device device = settings.device == "auto" ? Device::best() : named;
    device.name();  // the first use starts it, or says why it can't
    const bool has_bf16 = device.is_cuda() && device.accelerates(Precision::bf16);
    const Precision usual = has_bf16 ? Precision::bf16 : Precision::f32;
    return ModelOptions{.device = device,
                        .precision = settings.precision.empty() ? usual : precision_named(settings.precision),
                        .seed = settings.seed};
  });
}

void begin_run(const Settings& settings, const Model& model, const TrainAndTest& data) {
  if (!settings.save.empty()) check_writable(settings.save);
  fmt::print("data:   {} ({} training and {} test samples)\n", settings.data, data.train.size(),
             data.test.size());
  fmt::print("device: {} ({})\n", to_string(model.device()), model.device().name());
  fmt::print("model:  {} ({} parameters, {})\n", settings.model, count_parameters(model),
             to_string(model.precision()));
  std::fflush(stdout);
}

void end_run(const Settings& settings, const Model& model, const std::vector<Epoch>& history,
             const Metrics& test) {
  if (!settings.save.empty()) {
    model.save(settings.save);
    fmt::print("saved {}\n", settings.save);
  }
  double seconds = 0;
  for (const Epoch& epoch : history) seconds += epoch.seconds;
  fmt::print("test accuracy: {:.2f}% after {:.2f} s of training\n", 100 * test.accuracy, seconds);
  if (!settings.json) return;
  print_json({{"test_accuracy", rounded(test.accuracy, 4)},
              {"test_loss", test.loss},
              {"train_s", rounded(seconds, 3)},
              {"device", model.device().is_cuda() ? "cuda" : "cpu"},
              {"device_name", model.device().name()},
              {"model", settings.model},
              {"precision", to_string(model.precision())},
              {"epochs", settings.epochs},
              {"batch", settings.batch},
              {"seed", settings.seed},
              {"data", settings.data}});
}

std::int64_t count_parameters(const Model& model) {
  std::int64_t count = 0;
  for (const NamedVariable& parameter : model.parameters()) count += parameter.variable.shape().size();
  return count;
}

}  // namespace support
