#include <algorithm>

#include "cpu/backend.hpp"
#include "cpu/thread_pool.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {

void run_stencil(const StencilKernel& stencil) {
  constexpr std::int64_t block = 1 << 14;
  const auto run = [](const auto& kernel) {
    const std::int64_t size = kernel.size();
    parallel_for(divide_up(size, block), [&](std::int64_t item) {
      for (std::int64_t at = item * block; at < std::min(size, (item + 1) * block); ++at) kernel.write(at);
    });
  };
  std::visit(run, stencil);
}

}  // namespace lamina::detail::cpu
