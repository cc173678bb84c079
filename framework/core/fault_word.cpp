#include "framework/core/fault_word.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"

namespace lamina::detail {
namespace {

struct GpuWords {
  std::vector<std::shared_ptr<FaultWord>> taken;
  std::vector<std::int64_t*> free;
};

std::mutex words_mutex;

GpuWords& words_of(Device device) {
  static auto* const all = new std::map<int, GpuWords>;
  return (*all)[device.index()];
}

}  // namespace

std::shared_ptr<FaultWord> FaultWord::make(Device device, std::vector<IndexCheck> checks) {
  auto word = std::make_shared<FaultWord>(device, std::move(checks));
  if (!device.is_cuda() || word->checks_.empty()) return word;
  const std::scoped_lock lock(words_mutex);
  auto& [taken, free] = words_of(device);
  if (free.empty()) {
    const auto abandoned = std::ranges::partition(taken, [](const auto& old) { return old.use_count() > 1; });
    if (!abandoned.empty()) runtime(device).wait();
    const auto clear = std::ranges::partition(abandoned, &FaultWord::is_set);
    for (const auto& old : clear) free.push_back(old->pinned_);
    taken.erase(clear.begin(), clear.end());
  }
  if (free.empty()) {
    constexpr std::size_t count = 256;
    auto* const words = reinterpret_cast<std::int64_t*>(runtime(device).allocate_pinned(count * 8));
    if (words == nullptr) fail("out of memory on cpu: a step on {} needs some that is pinned", device);
    for (std::size_t i = 0; i < count; ++i) free.push_back(&(words[i] = 0));
  }
  word->pinned_ = free.back();
  free.pop_back();
  return taken.emplace_back(std::move(word));
}

void FaultWord::throw_any(Device device) {
  if (!device.is_cuda()) return;
  const std::scoped_lock lock(words_mutex);
  for (const auto& word : words_of(device).taken) word->throw_if_set();
}

bool FaultWord::is_set() { return std::atomic_ref(*address()).load() != 0; }

void FaultWord::throw_if_set() {
  if (!is_set()) return;
  runtime(device_).wait();  // queued runs may report the same fault again
  const std::int64_t report = std::atomic_ref(*address()).exchange(0);
  if (report == 0) return;
  const std::int64_t position = (code(0) >> 33) - (report >> 33);
  const auto& [layer, what, limit] = checks_.at(position);
  const std::string cause = limit == 0 ? what
                                       : fmt::format("{} {} is out of range: it must be from 0 to {}", what,
                                                     report - code(position) - index_bias, limit - 1);
  fail("{}{}; the step changed nothing", layer.empty() ? "" : layer + ": ", cause);
}

}  // namespace lamina::detail
