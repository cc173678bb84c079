#pragma once

#include <string>

#include <lamina/training/metrics.hpp>

namespace lamina::detail {

/// Reports `fit`'s epochs on standard output.
class Progress {
 public:
  Progress(int epochs, bool enabled);

  /// Draws a bar, if the output is a terminal.
  void show(int epoch, double done) const;
  void finish(int epoch, const Epoch& result) const;
  /// A line in place of the bar.
  void say(const std::string& line) const;

 private:
  int epochs_;
  bool enabled_;
  bool live_;
};

}  // namespace lamina::detail
