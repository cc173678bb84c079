#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <map>

#include "tests/distributed/job.hpp"

namespace lamina::test::nccl_test {
namespace {

/// How many nodes of each type the graph that `stream` is recording has so far.
std::map<cudaGraphNodeType, int> recorded_nodes(const Stream& stream) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamGetCaptureInfo(stream.handle(), &status, nullptr, &graph), cudaSuccess);
  std::vector<cudaGraphNode_t> nodes(1000);
  std::size_t count = nodes.size();
  EXPECT_EQ(cudaGraphGetNodes(graph, nodes.data(), &count), cudaSuccess);
  std::map<cudaGraphNodeType, int> counts;
  for (std::size_t i = 0; i < count; ++i) {
    cudaGraphNodeType type{};
    EXPECT_EQ(cudaGraphNodeGetType(nodes[i], &type), cudaSuccess);
    ++counts[type];
  }
  return counts;
}

/// A function of tests/distributed/nccl_stand_in.cpp, or null unless a step has loaded that.
void (*stand_ins_lose_peer())() {
  void* const library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? reinterpret_cast<void (*)()>(dlsym(library, "stand_in_lose_peer")) : nullptr;
}

RANKS_TEST(SumsAreNodesOfTheCudaGraph) {
  if (!device.is_cuda()) GTEST_SKIP() << "only a GPU has graphs";
  const Model model(input(3) | linear(2), {.device = device});
  const auto nodes_before_the_sum = [&](const StepOptions& options) {
    std::map<cudaGraphNodeType, int> counts;
    const CustomOp look{.name = "look", .cuda = [&](const OpCall& call) {
                          counts = recorded_nodes(call.stream());
                          cudaMemsetAsync(call.output<float>().data(), 0, sizeof(float),
                                          call.stream().handle());
                        }};
    Step([&](Value x) { return look({sum(model(x))}, {}, DType::f32); }, options)(random_tensor({4, 3}, 1));
    return counts;
  };
  std::map<cudaGraphNodeType, int> alone = nodes_before_the_sum({.distributed = false});
  std::map<cudaGraphNodeType, int> shared = nodes_before_the_sum({});
  EXPECT_EQ(alone[cudaGraphNodeTypeMemcpy] + alone[cudaGraphNodeTypeHost], 0);
  if (stand_ins_lose_peer() != nullptr) {
    EXPECT_EQ(shared[cudaGraphNodeTypeHost], 1);
    return;
  }
  // NCCL's sum over one rank is a copy. Ranks that share this GPU copy out, call MPI, wait for it and copy
  // in.
  EXPECT_EQ(shared[cudaGraphNodeTypeMemcpy], ranks.count == 1 ? 1 : 2);
  EXPECT_EQ(shared[cudaGraphNodeTypeHost], ranks.count == 1 ? 0 : 2);
}

// It breaks the job, so it has one of its own.
TEST(LostPeer, EndsEveryWaitWithAnError) {
  if (detail::Ranks::current == nullptr || !Device::cuda().available())
    GTEST_SKIP() << "needs ranks on a GPU";
  const Model model(input(1) | identity(), {.device = Device::cuda()});
  Step step([&](Value x) { return sum(model(x)); });
  const Tensor ones = Tensor::full({6, 1}, 1);
  EXPECT_EQ(step(ones).item(), 6);
  auto* const lose_peer = stand_ins_lose_peer();
  if (lose_peer == nullptr) GTEST_SKIP() << "needs the stand-in for NCCL";
  lose_peer();
  for (int call = 0; call < 2; ++call)
    EXPECT_TRUE(throws([&] { step(ones).item(); }, {"lost a sum", "NCCL: remote"}));
  const TemporaryFolder folder;
  EXPECT_TRUE(throws([&] { model.save(folder / "weights"); }, {}));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace lamina::test::nccl_test
