#include <lamina/core/device.hpp>

#include <vector>

#include "framework/core/fail.hpp"
#include "framework/core/ranks.hpp"
#include "framework/core/runtime.hpp"

namespace lamina {

std::atomic<detail::Ranks*> detail::Ranks::current = nullptr;

Device Device::best() {
  std::vector<Device> usable;
  for (int index = 0; index < detail::count_gpus(); ++index) {
    if (cuda(index).available()) usable.push_back(cuda(index));
  }
  const detail::Ranks* ranks = detail::Ranks::current;
  return usable.empty() ? cpu() : usable[ranks != nullptr ? ranks->local % usable.size() : 0];
}

bool Device::available() const { return !is_cuda_ || !detail::gpu_obstacle(index_); }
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
