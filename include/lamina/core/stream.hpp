#pragma once

#include <memory>
#include <utility>

#include <lamina/core/device.hpp>

struct CUstream_st;

namespace lamina {

/// An ordered queue of work on one device. Copies share it. On the CPU, work runs at once.
class Stream {
 public:
  /// A new queue, which starts after what the main one holds now. Its last copy waits for its work.
  explicit Stream(Device device);
  /// The queue of steps and blocking copies.
  static Stream main(Device device) { return {device, nullptr}; }
  /// A `cudaStream_t` that the caller owns. Buffers don't know of it, so they must outlive its work.
  static Stream borrow(Device device, CUstream_st* handle) {
    return {device, {std::shared_ptr<void>(), handle}};
  }

  Device device() const { return device_; }
  /// The `cudaStream_t`, or null on the CPU.
  CUstream_st* handle() const;
  /// Waits for the work queued so far.
  void synchronize() const;
  /// Makes later work on this stream wait for what `other` holds now.
  void wait_for(const Stream& other) const;

  friend bool operator==(const Stream&, const Stream&) = default;

 private:
  Stream(Device device, std::shared_ptr<CUstream_st> queue) : device_(device), queue_(std::move(queue)) {}

  Device device_;
  /// Null for the main queue, so that naming it needs no GPU.
  std::shared_ptr<CUstream_st> queue_;
};

}  // namespace lamina
