#include "examples/support/settings.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>

#include <lamina/core/threads.hpp>

namespace support {

using namespace lamina;

namespace {

std::atomic<int> caught_signal = 0;

void handle_signals(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) ::sigaction(signal, &action, nullptr);
}

void catch_signals() {
  handle_signals([](int signal) { caught_signal = signal; });
}

void add_checkpoint_flag(Flags& flags, Settings& settings) {
  flags.path("--checkpoint", settings.checkpoint,
             "Save the run to this file as it goes and at Ctrl-C, and resume from it if it exists");
}

}  // namespace

void add_device_flags(Flags& flags, Settings& settings) {
  flags.one_of("--device", settings.device, "auto is the GPU where there is one", {"auto", "cpu", "cuda"});
  flags.one_of("--precision", settings.precision, "By default bf16 on a GPU that has it, else f32",
               precision_names());
  flags.number("--threads", settings.threads, "Threads on the CPU; by default one for each core", 1, 256);
  flags.number("--seed", settings.seed, "Fixes the initial weights and every random choice", 0,
               std::numeric_limits<std::int64_t>::max());
}

void add_training_flags(Flags& flags, Settings& settings) {
  if (settings.steps > 0) {
    flags.number("--steps", settings.steps, "Updates of the weights", 1);
    add_checkpoint_flag(flags, settings);
  } else {
    flags.number("--epochs", settings.epochs, "Passes over the training set", 1);
  }
  flags.number("--batch", settings.batch, "Samples in a step", 1);
  add_device_flags(flags, settings);
}

void add_run_flags(Flags& flags, Settings& settings) {
  add_checkpoint_flag(flags, settings);
  flags.path("--report", settings.report, "Write a report of the run to this file, as one HTML page");
  flags.path("--save", settings.save, "Write the trained weights to this file, as safetensors");
  flags.path("--onnx", settings.onnx, "Write the trained model to this file, as ONNX");
}

std::future<ModelOptions> start_device(const Settings& settings) {
  set_cpu_threads(static_cast<int>(settings.threads));
  return std::async(std::launch::async, [settings] {
    const Device best = settings.device == "cpu" ? Device::cpu() : Device::best();
    const Device device = settings.device == "cuda" && !best.is_cuda() ? Device::cuda() : best;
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

FitOptions resumable(const Settings& settings, FitOptions options) {
  for (const std::string& file : {settings.save, settings.onnx, settings.report, settings.checkpoint}) {
    if (!file.empty()) check_writable(file);
  }
  if (settings.checkpoint.empty()) return options;
  catch_signals();
  options.checkpoint.path = settings.checkpoint;
  options.interrupted = [] { return caught_signal != 0; };
  return options;
}

void leave_if_interrupted(const Settings& settings) {
  if (settings.checkpoint.empty()) return;
  handle_signals(SIG_DFL);
  if (caught_signal == 0) return;
  throw Interrupted(fmt::format("interrupted; the same command resumes from {}", settings.checkpoint),
                    caught_signal);
}

void run_steps(Step& step, const Settings& settings, Checkpoint state,
               const std::function<std::string(const Results&)>& describe) {
  using Clock = std::chrono::steady_clock;
  const auto seconds_since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  const Variable saved_steps(0.0);
  state.add("steps", saved_steps);
  if (!settings.checkpoint.empty()) {
    check_writable(settings.checkpoint);
    if (std::filesystem::exists(settings.checkpoint)) {
      state.load(settings.checkpoint);
      fmt::print("resumed from {} after step {}\n", settings.checkpoint, saved_steps.item());
    }
    catch_signals();
  }

  const auto start = Clock::now();
  const std::int64_t tenth = (settings.steps + 9) / 10;
  auto done = static_cast<std::int64_t>(saved_steps.item());
  for (std::int64_t stretch = 1; done < settings.steps;) {
    const std::int64_t count = std::min({stretch, tenth - done % tenth, settings.steps - done});
    const auto begun = Clock::now();
    const Results last = step.repeat(count);
    done += count;
    if (std::isnan(last[0].item())) throw Error(fmt::format("the loss turned NaN by step {}", done));
    // Stretches stay short, so that a signal is answered soon.
    if (count == stretch && seconds_since(begun) < 0.1) stretch *= 2;
    const bool reports = done % tenth == 0 || done == settings.steps;
    const bool leaves = caught_signal != 0;
    if (!settings.checkpoint.empty() && (reports || leaves)) {
      saved_steps.set(static_cast<double>(done));
      state.save(settings.checkpoint);
    }
    if (leaves) break;
    if (!reports) continue;
    fmt::print("step {}/{} ({:.1f} s): {}\n", done, settings.steps, seconds_since(start), describe(last));
    std::fflush(stdout);
  }
  leave_if_interrupted(settings);
}

}  // namespace support
