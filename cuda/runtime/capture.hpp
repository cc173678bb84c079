#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <vector>

namespace lamina::detail::cuda {

using Replay = std::shared_ptr<CUgraphExec_st>;

/// Records launches on a stream of its own into a CUDA graph, with any edges between them.
class Capture {
 public:
  struct Edge {
    cudaGraphNode_t from;
    /// Whether the next kernel may start while `from` still runs, and wait for it by itself.
    bool programmatic = false;
  };

  Capture();
  /// Records the body of a while node.
  explicit Capture(cudaGraph_t body);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  /// The next launch on the returned stream waits for exactly `edges`.
  cudaStream_t after(const std::vector<Edge>& edges);
  /// The nodes with which the last launch ends.
  std::vector<cudaGraphNode_t> latest() const;
  cudaGraphConditionalHandle new_condition();
  /// Adds a node that repeats what `record` records for as long as kernels leave `condition` set.
  cudaGraphNode_t add_while(const std::vector<cudaGraphNode_t>& after, cudaGraphConditionalHandle condition,
                            const std::function<void(Capture&)>& record);
  /// The blocks of `urgent` kernels go ahead of the others'.
  Replay finish(const std::vector<cudaGraphNode_t>& urgent);

 private:
  cudaGraph_t graph() const;

  cudaStream_t stream_ = nullptr;
  /// Set when the recording has ended.
  cudaGraph_t graph_ = nullptr;
  bool owns_graph_ = true;
};

}  // namespace lamina::detail::cuda
