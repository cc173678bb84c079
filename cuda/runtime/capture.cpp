#include "cuda/runtime/capture.hpp"

#include "cuda/runtime/gpu.hpp"

namespace lamina::detail::cuda {

constexpr const char* action = "recording a step";

// CUDA 13 gave the plain names to the versions that know the kinds of edges.
#if CUDART_VERSION < 13000
constexpr auto update_dependencies = cudaStreamUpdateCaptureDependencies_v2;
constexpr auto get_capture_info = cudaStreamGetCaptureInfo_v3;
constexpr auto add_node = cudaGraphAddNode_v2;
#else
constexpr auto update_dependencies = cudaStreamUpdateCaptureDependencies;
constexpr auto get_capture_info = cudaStreamGetCaptureInfo;
constexpr auto add_node = cudaGraphAddNode;
#endif

Capture::Capture() {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), action);
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), action);
}

Capture::Capture(cudaGraph_t body) : owns_graph_(false) {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), action);
  check(cudaStreamBeginCaptureToGraph(stream_, body, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed),
        action);
}

Capture::~Capture() {
  if (graph_ == nullptr) cudaStreamEndCapture(stream_, &graph_);
  if (graph_ != nullptr && owns_graph_) cudaGraphDestroy(graph_);
  cudaStreamDestroy(stream_);
  cudaGetLastError();  // an abandoned capture's error has been thrown already
}

cudaStream_t Capture::after(const std::vector<Edge>& edges) {
  std::vector<cudaGraphNode_t> nodes;
  std::vector<cudaGraphEdgeData> kinds;
  for (const auto& [from, programmatic] : edges) {
    nodes.push_back(from);
    cudaGraphEdgeData& kind = kinds.emplace_back();
    if (!programmatic) continue;
    kind.from_port = cudaGraphKernelNodePortProgrammatic;
    kind.type = cudaGraphDependencyTypeProgrammatic;
  }
  check(update_dependencies(stream_, nodes.data(), kinds.data(), nodes.size(),
                            cudaStreamSetCaptureDependencies),
        action);
  return stream_;
}

std::vector<cudaGraphNode_t> Capture::latest() const {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* kinds = nullptr;
  std::size_t count = 0;
  check(get_capture_info(stream_, &status, nullptr, nullptr, &nodes, &kinds, &count), action);
  return {nodes, nodes + count};
}

cudaGraph_t Capture::graph() const {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check(get_capture_info(stream_, &status, nullptr, &graph, nullptr, nullptr, nullptr), action);
  return graph;
}

cudaGraphConditionalHandle Capture::new_condition() {
  cudaGraphConditionalHandle condition = 0;
  check(cudaGraphConditionalHandleCreate(&condition, graph(), 0, 0), action);
  return condition;
}

cudaGraphNode_t Capture::add_while(const std::vector<cudaGraphNode_t>& after,
                                   cudaGraphConditionalHandle condition,
                                   const std::function<void(Capture&)>& record) {
  cudaGraphNodeParams settings{};
  settings.type = cudaGraphNodeTypeConditional;
  settings.conditional.handle = condition;
  settings.conditional.type = cudaGraphCondTypeWhile;
  settings.conditional.size = 1;
  cudaGraphNode_t node = nullptr;
  check(add_node(&node, graph(), after.data(), nullptr, after.size(), &settings), action);
  Capture body(settings.conditional.phGraph_out[0]);
  record(body);
  check(cudaStreamEndCapture(body.stream_, &body.graph_), action);
  return node;
}

Replay Capture::finish(const std::vector<cudaGraphNode_t>& urgent) {
  check(cudaStreamEndCapture(stream_, &graph_), action);
  int lowest = 0;
  cudaLaunchAttributeValue highest{};
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest.priority), action);
  for (cudaGraphNode_t node : urgent)
    check(cudaGraphKernelNodeSetAttribute(node, cudaLaunchAttributePriority, &highest), action);
  cudaGraphExec_t replay = nullptr;
  check(cudaGraphInstantiate(&replay, graph_, urgent.empty() ? 0 : cudaGraphInstantiateFlagUseNodePriority),
        action);
  return {replay, cudaGraphExecDestroy};
}

}  // namespace lamina::detail::cuda
