#include <lamina/core/device.hpp>

#include "framework/core/fail.hpp"
#include "framework/core/ranks.hpp"
#include "framework/core/runtime.hpp"

namespace lamina {

std::atomic<detail::Ranks*> detail::Ranks::current = nullptr;

Device Device::best() {
  const detail::Ranks* ranks = detail::Ranks::current;
  return cuda().available() ? cuda(ranks != nullptr ? ranks->local % detail::count_gpus() : 0) : cpu();
}

bool Device::available() const { return !is_cuda_ || (index_ >= 0 && index_ < detail::count_gpus()); }
std::string Device::name() const { return detail::runtime(*this).name(); }
bool Device::accelerates(Precision precision) const { return detail::runtime(*this).accelerates(precision); }

void Device::synchronize() const { Stream::main(*this).synchronize(); }

MemoryUsage Device::memory() const {
  detail::Runtime& runtime = detail::runtime(*this);
  return {runtime.used_bytes, runtime.peak_bytes, runtime.held_bytes(), runtime.free_bytes()};
}

void Device::reset_peak_memory() const {
  detail::Runtime& runtime = detail::runtime(*this);
  runtime.peak_bytes = runtime.used_bytes.load();
}

void Device::trim_memory() const { detail::runtime(*this).trim(); }

std::string to_string(Device device) {
  return device.is_cuda() ? fmt::format("cuda:{}", device.index()) : "cpu";
}

}  // namespace lamina
