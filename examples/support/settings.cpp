#include "examples/support/settings.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace support {

using namespace lamina;

void add_training_flags(Flags& flags, Settings& settings) {
  flags.one_of("--device", settings.device, "auto is the GPU where there is one", {"auto", "cpu", "cuda"});
  flags.one_of("--precision", settings.precision, "By default bf16 on a GPU that has it, else f32",
               precision_names());
  if (settings.steps > 0) {
    flags.number("--steps", settings.steps, "Updates of the weights", 1);
  } else {
    flags.number("--epochs", settings.epochs, "Passes over the training set", 1);
  }
  flags.number("--batch", settings.batch, "Samples in a step", 1);
  flags.number("--seed", settings.seed, "Fixes the initial weights and every random choice", 0,
               std::numeric_limits<std::int64_t>::max());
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

void check_writable(const std::filesystem::path& file) {
  const std::filesystem::path folder = file.parent_path() / ".";
  if (std::filesystem::exists(file) && !std::filesystem::is_regular_file(file)) {
    throw Error(fmt::format("{}: can't write: not a regular file", file.string()));
  }
  if (::access(folder.c_str(), W_OK) != 0) {
    throw Error(fmt::format("{}: can't write: its folder is missing or read-only", file.string()));
  }
}

void run_steps(Step& step, std::int64_t steps, const std::function<std::string(const Results&)>& describe) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t done = 0; done < steps;) {
    const std::int64_t count = std::min((steps + 9) / 10, steps - done);
    const std::string description = describe(step.repeat(count));
    done += count;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    fmt::print("step {}/{} ({:.1f} s): {}\n", done, steps, elapsed.count(), description);
    std::fflush(stdout);
  }
}

}  // namespace support
