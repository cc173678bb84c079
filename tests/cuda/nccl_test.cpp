#include <cuda_runtime_api.h>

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
  // NCCL's sum over one rank is a copy. Ranks that share this GPU copy out, call MPI, wait for it and copy
  // in.
  EXPECT_EQ(shared[cudaGraphNodeTypeMemcpy], ranks.count == 1 ? 1 : 2);
  EXPECT_EQ(shared[cudaGraphNodeTypeHost], ranks.count == 1 ? 0 : 2);
}

}  // namespace
}  // namespace lamina::test::nccl_test
