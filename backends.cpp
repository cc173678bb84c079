// The one file that names both backends.

#include <lamina/cuda/kernel.hpp>

#include "cpu/backend.hpp"
#ifdef LAMINA_CUDA
#include "cuda/backend.hpp"
#endif

namespace lamina::detail {

#ifndef LAMINA_CUDA
namespace cuda {
namespace {

constexpr const char* no_cuda = "no GPU can be used: this Lamina was built without CUDA";
[[noreturn]] void refuse() { throw Error(no_cuda); }
std::optional<std::string> gpu_obstacle(int /*index*/) { return no_cuda; }
void report(MachineReport& /*lines*/) {}
int count_gpus() { return 0; }
Runtime& runtime(int /*index*/) { refuse(); }
Backend& backend(int /*index*/) { refuse(); }
void run_stencil(const StencilKernel& /*kernel*/, const Stream& /*stream*/) { refuse(); }

}  // namespace
}  // namespace cuda

CUstream_st* begin_launch(const char* /*kernel*/, const LaunchConfig& /*config*/) { cuda::refuse(); }
void refuse_launch(const char* /*kernel*/, const LaunchConfig& /*config*/, const char* /*reason*/) {
  cuda::refuse();
}
Function::Function(Module module, std::string name, std::span<const std::size_t> /*argument_bytes*/)
    : module_(std::move(module)), name_(std::move(name)) {
  cuda::refuse();
}
void Function::launch(const LaunchConfig& /*config*/, const void* const* /*arguments*/) const {
  cuda::refuse();
}
#endif

int count_gpus() { return cuda::count_gpus(); }
std::optional<std::string> gpu_obstacle(int index) { return cuda::gpu_obstacle(index); }
Runtime& runtime(Device device) { return device.is_cuda() ? cuda::runtime(device.index()) : cpu::runtime(); }
Backend& backend(Device device) { return device.is_cuda() ? cuda::backend(device.index()) : cpu::backend(); }
void run_stencil(const StencilKernel& kernel, const Stream& stream) {
  stream.device().is_cuda() ? cuda::run_stencil(kernel, stream) : cpu::run_stencil(kernel);
}

}  // namespace lamina::detail

std::string lamina::machine_report() {
  detail::MachineReport lines;
  lines.add("Lamina", [] { return LAMINA_VERSION; });
  detail::cpu::report(lines);
  detail::cuda::report(lines);
  lines.add("device", [] {
    const Device best = Device::best();
    return fmt::format("{}, because {}", best,
                       detail::gpu_obstacle(best.index()).value_or("that GPU can be used"));
  });
  return lines.text;
}

#ifndef LAMINA_CUDA
lamina::Module lamina::Module::from_source(const std::string& /*source*/, Device /*device*/) {
  detail::cuda::refuse();
}
lamina::Module lamina::Module::from_image(std::span<const std::byte> /*image*/) { detail::cuda::refuse(); }
#endif
