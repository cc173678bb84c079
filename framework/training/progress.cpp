#include "framework/training/progress.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>

#include "framework/core/ranks.hpp"

namespace lamina::detail {
namespace {

std::string describe(const Metrics& metrics) {
  std::string text = fmt::format("loss {:.4f}", metrics.loss);
  if (!std::isnan(metrics.accuracy)) text += fmt::format(", accuracy {:.2f}%", 100 * metrics.accuracy);
  for (const auto& [name, value] : metrics.custom) text += fmt::format(", {} {:.4f}", name, value);
  return text;
}

/// mpirun gives every rank a terminal, wherever its own output goes.
bool is_watched() { return isatty(STDOUT_FILENO) != 0 && Ranks::current == nullptr; }

// A closed or full output must not stop the training.
void print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

Progress::Progress(int epochs, bool enabled)
    : epochs_(epochs), enabled_(enabled), live_(enabled && is_watched()) {}

void Progress::show(int epoch, double done) const {
  if (!live_) return;
  constexpr int width = 30;
  const std::string bar(static_cast<std::size_t>(done * width), '#');
  print(fmt::format("\repoch {}/{} [{:.<{}}] {:3.0f}%", epoch + 1, epochs_, bar, width, 100 * done));
}

void Progress::finish(int epoch, const Epoch& result) const {
  const std::string validation = result.validation ? "; validation " + describe(*result.validation) : "";
  say(fmt::format("epoch {}/{}: {}{}; {:.2f} s", epoch + 1, epochs_, describe(result.train), validation,
                  result.seconds));
}

void Progress::say(const std::string& line) const {
  if (enabled_) print(fmt::format("{}{}\n", live_ ? "\r\033[K" : "", line));
}

}  // namespace lamina::detail
