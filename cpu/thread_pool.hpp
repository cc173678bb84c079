#pragma once

#include <cstdint>

namespace lamina::detail::cpu {

using Work = void (*)(const void* context, std::int64_t item);
void run_parallel(std::int64_t count, Work work, const void* context);

/// Calls `function` with 0 to `count` - 1 on all threads, with denormals flushed to zero. Any thread may
/// get any item, so results must not depend on which.
template <class Function>
void parallel_for(std::int64_t count, const Function& function) {
  run_parallel(
      count, [](const void* context, std::int64_t item) { (*static_cast<const Function*>(context))(item); },
      &function);
}

int cores_in_mask();

}  // namespace lamina::detail::cpu
