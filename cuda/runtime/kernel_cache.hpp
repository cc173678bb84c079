#pragma once

// Compiled kernels on disk, in $LAMINA_CACHE, $XDG_CACHE_HOME/lamina or ~/.cache/lamina. An entry holds
// its whole key and a checksum and appears atomically, so processes can share the folder, and a damaged,
// stale or unwritable one costs only time.

#include <optional>
#include <string>

namespace lamina::detail::cuda {

std::optional<std::string> find_cached(const std::string& key);
/// Past LAMINA_CACHE_MB, it evicts the entries that were used longest ago.
void store_cached(const std::string& key, const std::string& contents);
std::string describe_cache();

}  // namespace lamina::detail::cuda
