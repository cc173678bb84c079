#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <future>
#include <vector>

#include <lamina/core/threads.hpp>

namespace lamina::detail {

/// Calls `work(first, last)` side by side for ranges that cover 0 to `count`. If several throw, the error is
/// that of the first range.
inline void for_ranges(std::int64_t count, const std::function<void(std::int64_t, std::int64_t)>& work) {
  const std::int64_t parts = std::min(cpu_threads(), 16);
  std::vector<std::future<void>> running(parts);
  for (std::int64_t part = 0; part < parts; ++part)
    running[part] = std::async(std::launch::async, work, count * part / parts, count * (part + 1) / parts);
  for (std::future<void>& range : running) range.get();
}

}  // namespace lamina::detail
