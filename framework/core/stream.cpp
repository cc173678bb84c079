#include <lamina/core/stream.hpp>

#include "framework/core/fault_word.hpp"
#include "framework/core/ranks.hpp"
#include "framework/core/runtime.hpp"

namespace lamina {

using detail::runtime;

Stream::Stream(Device device) : Stream(device, runtime(device).new_queue()) {}

CUstream_st* Stream::handle() const { return queue_ ? queue_.get() : runtime(device_).main_queue(); }

void Stream::synchronize() const {
  runtime(device_).drain(handle());
  if (const detail::Ranks* ranks = detail::Ranks::current) ranks->throw_if_sum_lost();
  detail::FaultWord::throw_any(device_);
}

void Stream::wait_for(const Stream& other) const {
  if (device_.is_cuda()) {
    runtime(other.device_).order(other.handle(), handle());
  } else {
    other.synchronize();
  }
}

}  // namespace lamina
