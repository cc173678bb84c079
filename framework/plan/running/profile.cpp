#include <lamina/plan/profile.hpp>

#include <fmt/format.h>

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

}  // namespace

Profile detail::profile_of(const Plan& plan, Executable& executable) {
  Profile profile;
  for (int at = 0; at < std::ssize(plan.launches); ++at) {
    if (plan.launches[at].tasks[0].is_join()) continue;
    Profile::Entry entry{.layer = {}, .seconds = executable.time(at)};
    double most_bytes = -1;
    for (const Task& task : plan.launches[at].tasks) {
      const auto bytes = static_cast<double>(bytes_moved(task, plan.slots));
      add(entry, {.layer = {}, .flops = task.call ? task.call->config->flops : 0, .bytes = bytes});
      if (bytes <= most_bytes) continue;
      most_bytes = bytes;
      entry.layer = task.origin.layer;
      entry.backward = task.origin.phase == Phase::backward;
    }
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
