#include "cpu/limits.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace lamina::detail::cpu {
namespace {

// No limit is written as "max", which is no number, or as -1.
void tighten(Limits& limits, const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  const bool has_quota = std::ifstream(group / "cpu.max") >> quota >> period ||
                         (std::ifstream(group / "cpu.cfs_quota_us") >> quota &&
                          std::ifstream(group / "cpu.cfs_period_us") >> period);
  if (has_quota && quota > 0) limits.cores = std::min(quota / period, limits.cores.value_or(quota / period));
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (std::size_t bytes = 0; std::ifstream(group / file) >> bytes)
      limits.bytes = std::min(bytes, limits.bytes.value_or(bytes));
  }
}

}  // namespace

Limits read_limits(const std::filesystem::path& root) {
  Limits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  // Lines are like "4:cpu,cpuacct:/slurm/job", or "0::/slurm/job" in version 2.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    // A container may see its own group at the top, where the rest of the path doesn't exist.
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    tighten(limits, group);
    for (const std::filesystem::path& name : std::filesystem::path(path).relative_path())
      tighten(limits, group /= name);
  }
  return limits;
}

}  // namespace lamina::detail::cpu
