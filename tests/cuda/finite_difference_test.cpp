// The GPU's side of finite differences and of the planted bugs.

#include "cuda/engines/engines.hpp"
#include "cuda/runtime/compiler.hpp"
#include "tests/cuda/plans.hpp"
#include "tests/training/planted_bugs.hpp"

namespace lamina::test::finite_difference_test {
namespace {

std::string planted_module() {
  return planted_source + std::string(R"(
extern "C" __global__ void planted(Planted work) { work.run_row(blockIdx.x); })");
}

void launch_on_gpu(const Planted& work, const Stream& stream) {
  const Kernel<Planted> kernel(Module::from_source(planted_module()), "planted");
  kernel({.grid = static_cast<unsigned>(work.rows), .stream = stream}, work);
}
const bool connected = (launch_planted = launch_on_gpu) != nullptr;

TEST(Kernels, OfFiniteDifferencesCompile) {
  for (const detail::cuda::Hardware& hardware : {turing, hopper}) {
    for (const detail::StencilKernel& kernel :
         {detail::StencilKernel(detail::Perturb<float>{}), {detail::Combine<double>{}}}) {
      const std::string cubin =
          detail::cuda::compile(detail::cuda::stencil_source(kernel), hardware.architecture);
      EXPECT_NE(cubin.find(".text.run"), std::string::npos);
    }
  }
}

TEST(Kernels, OfPlantedBugsCompile) {
  EXPECT_NE(detail::cuda::compile(planted_module(), hopper.architecture).find(".text.planted"),
            std::string::npos);
}

}  // namespace
}  // namespace lamina::test::finite_difference_test
