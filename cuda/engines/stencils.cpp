#include <algorithm>

#include "cuda/backend.hpp"
#include "cuda/engines/engines.hpp"
#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/gpu.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {

std::string stencil_source(const StencilKernel& kernel) {
  return fmt::format(R"(#include "framework/graph/stencils.hpp"
extern "C" __global__ void run(lamina::detail::{} work) {{
  const long long threads = 1LL * gridDim.x * blockDim.x;
  for (long long at = 1LL * blockIdx.x * blockDim.x + threadIdx.x; at < work.size(); at += threads) work.write(at);
}}
)",
                     std::visit([](const auto& work) { return work.name; }, kernel));
}

void run_stencil(const StencilKernel& stencil, const Stream& stream) {
  constexpr unsigned block = 256;
  constexpr std::int64_t most_blocks = 1 << 16;
  const int architecture = Gpu::get(stream.device().index()).hardware().architecture;
  const Module module = load_modules({stencil_source(stencil)}, architecture).front();
  const auto launch = [&]<class Work>(const Work& work) {
    const auto grid = static_cast<unsigned>(std::min(divide_up(work.size(), block), most_blocks));
    Kernel<Work>(module, "run")({.grid = grid, .block = block, .stream = stream}, work);
  };
  std::visit(launch, stencil);
}

}  // namespace lamina::detail::cuda
