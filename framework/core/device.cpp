#include <lamina/core/device.hpp>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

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

namespace detail {
namespace {

struct FaultKinds {
  std::mutex mutex;
  std::vector<std::pair<std::string, std::int64_t>> list;
};

FaultKinds& fault_kinds() {
  static auto* const kinds = new FaultKinds;
  return *kinds;
}

}  // namespace

std::int64_t fault_code(const std::string& what, std::int64_t limit) {
  auto& [mutex, list] = fault_kinds();
  const std::scoped_lock lock(mutex);
  const std::pair kind(what, limit);
  const auto position = std::ranges::find(list, kind) - list.begin();
  if (position == std::ssize(list)) list.push_back(kind);
  return position + 1;
}

void throw_if_faulted(Runtime& runtime, std::int64_t* fault_word) {
  if (fault_word == nullptr) return;
  const std::atomic_ref word(*fault_word);
  if (word.load() == 0) return;
  runtime.wait();  // queued steps may report the same fault again
  const std::int64_t fault = word.exchange(0);
  if (fault == 0) return;
  auto& [mutex, list] = fault_kinds();
  const std::scoped_lock lock(mutex);
  const auto& [what, limit] = list.at((fault >> 32) - 1);
  const std::int64_t index = (fault & 0xffffffff) - (std::int64_t{1} << 31);
  fail("{} {} is out of range: it must be from 0 to {}; the step changed nothing", what, index, limit - 1);
}

}  // namespace detail
}  // namespace lamina
