#pragma once

#include <cstddef>
#include <string>

#include <lamina/core/dtype.hpp>

namespace lamina {

/// A device's memory, in bytes.
struct MemoryUsage {
  /// In live buffers, those of tensors and steps included.
  std::size_t current = 0;
  /// The most that `current` has been since the last reset.
  std::size_t peak = 0;
  /// What the pool has taken from the device, in use or not.
  std::size_t held = 0;
  /// What the device has left.
  std::size_t free = 0;
};

/// Where data lives and steps run: the CPU or one GPU. Naming a missing GPU is fine; using it throws.
class Device {
 public:
  static constexpr Device cpu() { return Device(false, 0); }
  static constexpr Device cuda(int index = 0) { return Device(true, index); }
  /// The first GPU that can be used, else the CPU. A machine's ranks take its GPUs in turn.
  static Device best();

  constexpr bool is_cuda() const { return is_cuda_; }
  constexpr int index() const { return index_; }
  /// Whether it exists and can be used.
  bool available() const;
  /// The hardware's name, such as "NVIDIA H100 80GB HBM3".
  std::string name() const;
  /// Whether the hardware has instructions for `precision`. The others still run, without the gain.
  bool accelerates(Precision precision) const;
  /// Waits for the main stream, which has this device's steps.
  void synchronize() const;

  /// What Lamina holds there, and what is left.
  MemoryUsage memory() const;
  /// Starts `peak` again from `current`.
  void reset_peak_memory() const;
  /// Waits for all streams, and hands the pool's unused memory back to the device.
  void trim_memory() const;

  friend constexpr bool operator==(Device, Device) = default;

 private:
  constexpr Device(bool is_cuda, int index) : is_cuda_(is_cuda), index_(index) {}

  bool is_cuda_;
  int index_;
};

/// "cpu" or "cuda:0".
std::string to_string(Device device);

/// Lines on what Lamina has found on this machine, and why `Device::best` chooses as it does. It never
/// throws.
std::string machine_report();

}  // namespace lamina
