#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace lamina::detail::cpu {

/// What a container or a batch system allows this process: the tightest limits of its control groups, of
/// either version, and of all groups above those.
struct Limits {
  /// CPU time, in cores.
  std::optional<double> cores;
  std::optional<std::size_t> bytes;
};

/// `root` holds proc/ and sys/.
Limits read_limits(const std::filesystem::path& root = "/");

}  // namespace lamina::detail::cpu
