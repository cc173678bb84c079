#include "cuda/engines/element_work.hpp"

#include <algorithm>

#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/gpu.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cuda {

void run_elements(const ElementWork& work, const Stream& stream) {
  constexpr unsigned block = 256;
  constexpr std::int64_t most_blocks = 1 << 16;
  const int architecture = Gpu::get(stream.device().index()).hardware().architecture;
  const Module module = load_modules({element_source}, architecture).front();
  const auto launch = [&]<class Work>(const Work& arguments) {
    const auto grid = static_cast<unsigned>(std::min(divide_up(arguments.size(), block), most_blocks));
    const Kernel<Work> kernel(module, element_kernels.at(work.index()));
    kernel({.grid = grid, .block = block, .stream = stream}, arguments);
  };
  std::visit(launch, work);
}

}  // namespace lamina::detail::cuda
