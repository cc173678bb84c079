// The one file that names both backends.

#include "cpu/backend.hpp"
#ifdef LAMINA_CUDA
#include "cuda/backend.hpp"
#endif

namespace lamina::detail {

#ifndef LAMINA_CUDA
namespace cuda {
namespace {

[[noreturn]] void refuse() { throw Error("no GPU can be used: this Lamina was built without CUDA"); }
int count_gpus() { return 0; }
Runtime& runtime(int /*index*/) { refuse(); }
Backend& backend(int /*index*/) { refuse(); }

}  // namespace
}  // namespace cuda
#endif

int count_gpus() { return cuda::count_gpus(); }
Runtime& runtime(Device device) { return device.is_cuda() ? cuda::runtime(device.index()) : cpu::runtime(); }
Backend& backend(Device device) { return device.is_cuda() ? cuda::backend(device.index()) : cpu::backend(); }

}  // namespace lamina::detail
