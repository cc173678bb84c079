#pragma once

#include <cuda_runtime_api.h>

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
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  /// The next launch on the returned stream waits for exactly `edges`.
  cudaStream_t after(const std::vector<Edge>& edges);
  /// The nodes with which the last launch ends.
  std::vector<cudaGraphNode_t> latest() const;
  /// The blocks of `urgent` kernels go ahead of the others'.
  Replay finish(const std::vector<cudaGraphNode_t>& urgent);

 private:
  cudaStream_t stream_ = nullptr;
  cudaGraph_t graph_ = nullptr;
};

}  // namespace lamina::detail::cuda
