#pragma once

#include <lamina/training/fit.hpp>

namespace lamina::detail {

/// Reports `fit`'s epochs on standard output.
class Progress {
 public:
  Progress(int epochs, bool enabled);

  /// Whether it draws a bar, which is worth a wait for the device now and then.
  bool live() const { return live_; }
  void show(int epoch, double done) const;
  void finish(int epoch, const Epoch& result) const;

 private:
  int epochs_;
  bool enabled_;
  bool live_;
};

}  // namespace lamina::detail
