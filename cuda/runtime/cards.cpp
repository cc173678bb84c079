#include "cuda/runtime/cards.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>

#include "cuda/backend.hpp"
#include "cuda/runtime/blas.hpp"
#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/kernel_cache.hpp"

namespace lamina::detail::cuda {
namespace {

constexpr int turing = 75;

struct Census {
  int gpus = 0;
  cudaError_t status = cudaGetDeviceCount(&gpus);
};

const Census& census() {
  static const Census taken;
  return taken;
}

int attribute_of(int index, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, index), "looking at the GPU");
  return value;
}

int architecture_of(int index) {
  return 10 * attribute_of(index, cudaDevAttrComputeCapabilityMajor) +
         attribute_of(index, cudaDevAttrComputeCapabilityMinor);
}

/// The cards that LAMINA_GPU can name, and the shared memory that a block has on each.
const std::map<int, int>& older_shared_kib() {
  static const std::map<int, int> table{{70, 96}, {75, 64}, {80, 163}, {86, 99}, {87, 163}, {89, 99}};
  return table;
}

std::string cuda_version(int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); }

int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call would report it again
  fail("{}: {}", action, cudaGetErrorString(status));
}

const OlderCard& older_card() {
  static const OlderCard named = [] {
    const char* const setting = std::getenv("LAMINA_GPU");
    std::istringstream words(setting != nullptr ? setting : "");
    OlderCard card;
    for (std::string word; std::getline(words, word, ',');) {
      const auto known = std::ranges::find(
          older_shared_kib(), word, [](const auto& entry) { return fmt::format("sm_{}", entry.first); });
      if (known != older_shared_kib().end()) {
        card.architecture = known->first;
      } else if (word == "no_pools") {
        card.has_pools = false;
      } else {
        fail("LAMINA_GPU has \"{}\", but takes sm_70, sm_75, sm_80, sm_86, sm_87, sm_89 and no_pools", word);
      }
    }
    return card;
  }();
  return named;
}

Hardware hardware_of(int index) {
  Hardware hardware{architecture_of(index), attribute_of(index, cudaDevAttrMultiProcessorCount),
                    attribute_of(index, cudaDevAttrMaxSharedMemoryPerBlockOptin)};
  if (const std::optional<int> older = older_card().architecture) {
    hardware.architecture = std::min(hardware.architecture, *older);
    hardware.shared_bytes = std::min(hardware.shared_bytes, older_shared_kib().at(*older) << 10);
  }
  return hardware;
}

bool has_memory_pools(int index) {
  return older_card().has_pools && attribute_of(index, cudaDevAttrMemoryPoolsSupported) != 0;
}

int count_gpus() { return census().status == cudaSuccess ? census().gpus : 0; }

std::optional<std::string> gpu_obstacle(int index) {
  if (census().status == cudaErrorInsufficientDriver) {
    return driver_version() == 0 ? "no GPU can be used: the NVIDIA driver is missing"
                                 : fmt::format(
                                       "no GPU can be used: the NVIDIA driver serves CUDA {}, but this "
                                       "Lamina was built with {}",
                                       cuda_version(driver_version()), cuda_version(CUDART_VERSION));
  }
  if (census().status != cudaSuccess)
    return fmt::format("no GPU can be used: {}", cudaGetErrorString(census().status));
  if (index < 0 || index >= count_gpus())
    return fmt::format("there is no GPU {}: this machine has {}", index, count_gpus());
  const int architecture = hardware_of(index).architecture;
  if (architecture < turing)
    return fmt::format("GPU {} is an sm_{}, and Lamina needs Turing (sm_75) or a newer card", index,
                       architecture);
  if (nvrtc_refuses(architecture))
    return fmt::format("GPU {} is an sm_{}, which needs a Lamina built with a newer CUDA Toolkit", index,
                       architecture);
  return std::nullopt;
}

void require_gpu(int index) {
  if (const std::optional<std::string> obstacle = gpu_obstacle(index)) throw Error(*obstacle);
}

void report(MachineReport& lines) {
  lines.add("CUDA", [] { return "built with " + cuda_version(CUDART_VERSION); });
  lines.add("driver",
            [] { return driver_version() == 0 ? "none" : "serves CUDA " + cuda_version(driver_version()); });
  for (int index = 0; index < count_gpus(); ++index) {
    lines.add(fmt::format("GPU {}", index), [&] {
      cudaDeviceProp card{};
      check(cudaGetDeviceProperties(&card, index), "looking at the GPU");
      const Hardware planned = hardware_of(index);
      return fmt::format("{}, sm_{}, {} MiB; planned as sm_{} with {} KiB of shared memory, {} memory pools",
                         card.name, architecture_of(index), card.totalGlobalMem >> 20, planned.architecture,
                         planned.shared_bytes >> 10, has_memory_pools(index) ? "with" : "without");
    });
  }
  lines.add("NVRTC", describe_nvrtc);
  lines.add("cuBLAS", describe_blas);
  lines.add("cache", describe_cache);
}

}  // namespace lamina::detail::cuda
