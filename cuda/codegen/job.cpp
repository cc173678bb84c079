#include "cuda/codegen/job.hpp"

#include "cuda/codegen/loops.hpp"
#include "cuda/engines/attention.hpp"
#include "cuda/engines/custom.hpp"
#include "cuda/engines/im2col.hpp"
#include "cuda/engines/implicit.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

Job make_job(const Launch& launch, const Hardware& hardware) {
  const Task& first = launch.tasks.front();
  if (first.custom) {
    const std::optional<Attention>& attention = first.custom->custom->attention;
    return attention ? attention_job(*attention, *first.custom) : custom_job(*first.custom);
  }
  if (!first.product) return loop_job(launch.tasks, hardware);
  switch (first.product->engine.kind) {
    case mma_kind: return mma_job(first, hardware);
    case wgmma_kind: return wgmma_job(first, hardware);
    default: return blas_job(*first.product);
  }
}

Job kernel_job(KernelText kernel) {
  if (!std::in_range<int>(kernel.grid[0])) fail("{} blocks are too many for one GPU launch", kernel.grid[0]);
  std::string source = fmt::format(
      "#include \"cuda/kernels/{}.cuh\"\nusing namespace lamina;\n{}"
      "extern \"C\" __global__ void __launch_bounds__({}{}) run(const __grid_constant__ Slots<{}> slots{}) "
      "{{\n{}\n}}\n",
      kernel.header, std::exchange(kernel.definitions, {}), kernel.threads, kernel.maps ? ", 1" : "",
      kernel.slots.size(),
      kernel.maps ? ", const __grid_constant__ TensorMap first, const __grid_constant__ TensorMap second"
                  : "",
      kernel.statements);
  const auto enqueue = [kernel = std::move(kernel)](const JobContext& context) {
    std::vector<std::byte*> addresses;
    addresses.reserve(kernel.slots.size());
    for (const SlotId slot : kernel.slots) addresses.push_back(context.addresses[slot]);
    const std::array<TensorMap, 2> maps =
        kernel.maps ? kernel.maps(context.addresses) : std::array<TensorMap, 2>{};
    const std::array<const void*, 3> arguments{addresses.data(), maps.data(), maps.data() + 1};
    const std::array bytes{addresses.size() * sizeof(void*), sizeof(TensorMap), sizeof(TensorMap)};
    const Dim3 grid(kernel.grid[0], kernel.grid[1], kernel.grid[2]);
    Function(*context.module, "run", std::span(bytes).first(kernel.maps ? 3 : 1))
        .launch({grid, static_cast<unsigned>(kernel.threads), kernel.shared_bytes, context.stream},
                arguments.data());
  };
  return {std::move(source), enqueue, true};
}

}  // namespace lamina::detail::cuda
