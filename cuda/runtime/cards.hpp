#pragma once

// The GPUs that the driver shows, and what Lamina makes of them.

#include <cuda_runtime_api.h>

#include <optional>
#include <string_view>

#include "cuda/hardware.hpp"

namespace lamina::detail::cuda {

/// Throws "`action`: CUDA's message" unless `status` is success.
void check(cudaError_t status, std::string_view action);
/// Throws, with the reason, unless that GPU can be used.
void require_gpu(int index);

/// An older card that LAMINA_GPU has Lamina plan for.
struct OlderCard {
  std::optional<int> architecture;
  bool has_pools = true;
};
const OlderCard& older_card();

// These two heed `older_card`.
Hardware hardware_of(int index);
bool has_memory_pools(int index);

}  // namespace lamina::detail::cuda
