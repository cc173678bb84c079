#include <lamina/plan/profile.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "framework/plan/backend.hpp"

namespace lamina {
namespace {

void add(Profile::Entry& sum, const Profile::Entry& part) {
  sum.seconds += part.seconds;
  sum.flops += part.flops;
  sum.bytes += part.bytes;
}

/// A gather reads only as much of its source as it has elements.
double bytes_moved(const detail::Task& task, const std::vector<detail::Slot>& slots) {
  std::int64_t bytes = 0;
  for (const detail::SlotId id : task.reads()) {
    const auto loads = std::ranges::count(task.body.code, id,
                                          [](const detail::Instruction& step) { return step.access.slot; });
    const detail::Slot& slot = slots[id];
    const std::int64_t elements =
        loads > 0 && !task.product ? std::min(slot.elements, loads * task.body.size()) : slot.elements;
    bytes += elements * static_cast<std::int64_t>(size_of(slot.dtype));
  }
  for (const detail::SlotId id : task.writes())
    bytes += task.product && id == task.product->workspace ? 0 : slots[id].bytes();
  return static_cast<double>(bytes);
}

}  // namespace

Profile detail::profile_of(const Plan& plan, Executable& executable) {
  Profile profile;
  for (const Launch& launch : plan.launches) {
    Profile::Entry entry{.layer = {}, .seconds = executable.time(static_cast<int>(profile.kernels.size()))};
    double most_bytes = -1;
    for (const Task& task : launch.tasks) {
      const double bytes = bytes_moved(task, plan.slots);
      add(entry, {.layer = {}, .flops = task.product ? task.product->op.flops() : 0, .bytes = bytes});
      if (bytes > most_bytes) most_bytes = bytes, entry.layer = task.origin;
    }
    entry.backward = entry.layer.ends_with('\'');
    entry.layer.erase(entry.layer.find_last_not_of('\'') + 1);
    profile.kernels.push_back(entry);
  }
  return profile;
}

std::vector<Profile::Entry> Profile::layers() const {
  std::vector<Entry> sums;
  for (const Entry& kernel : kernels) {
    const auto found = std::ranges::find_if(
        sums, [&](const Entry& sum) { return sum.layer == kernel.layer && sum.backward == kernel.backward; });
    add(found != sums.end() ? *found : sums.emplace_back(Entry{kernel.layer, kernel.backward}), kernel);
  }
  return sums;
}

std::string to_string(const std::vector<Profile::Entry>& entries) {
  std::size_t width = 6;
  for (const Profile::Entry& entry : entries) width = std::max(width, entry.layer.size());
  std::string table = fmt::format("{:<{}} {:<8} {:>9} {:>9} {:>9} {:>7}\n", "layer", width, "pass", "us",
                                  "GFLOP/s", "MB", "GB/s");
  const auto row = [&](const Profile::Entry& entry, const char* pass) {
    table +=
        fmt::format("{:<{}} {:<8} {:>9.1f} {:>9.0f} {:>9.2f} {:>7.0f}\n",
                    entry.layer.empty() ? "(step)" : entry.layer, width, pass, entry.seconds * 1e6,
                    entry.flops / entry.seconds / 1e9, entry.bytes / 1e6, entry.bytes / entry.seconds / 1e9);
  };
  Profile::Entry total{"total"};
  for (const Profile::Entry& entry : entries) {
    row(entry, entry.backward ? "backward" : "forward");
    add(total, entry);
  }
  if (!entries.empty()) row(total, "");
  return table;
}

std::string to_string(const Profile& profile) { return to_string(profile.layers()); }
std::ostream& operator<<(std::ostream& out, const Profile& profile) { return out << to_string(profile); }

}  // namespace lamina
