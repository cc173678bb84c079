#include "cuda/backend.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/blas.hpp"
#include "cuda/compiler.hpp"
#include "cuda/gpu.hpp"
#include "cuda/job.hpp"
#include "cuda/target.hpp"

namespace lamina::detail::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;
using Replay = std::shared_ptr<CUgraphExec_st>;

/// Records launches on a stream of its own into a graph with any edges between them.
class Capture {
 public:
  Capture() {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), action);
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), action);
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    if (graph_ == nullptr) cudaStreamEndCapture(stream_, &graph_);
    if (graph_ != nullptr) cudaGraphDestroy(graph_);
    cudaStreamDestroy(stream_);
  }

  /// The next launch on the returned stream waits for exactly `nodes`.
  cudaStream_t after(Nodes nodes) {
    check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(),
                                              cudaStreamSetCaptureDependencies),
          action);
    return stream_;
  }
  Nodes latest() const {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    std::size_t count = 0;
    check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, nullptr, &count), action);
    return {nodes, nodes + count};
  }
  Replay finish() {
    check(cudaStreamEndCapture(stream_, &graph_), action);
    cudaGraphExec_t replay = nullptr;
    check(cudaGraphInstantiate(&replay, graph_, 0), action);
    return {replay, cudaGraphExecDestroy};
  }

 private:
  static constexpr const char* action = "recording a step";
  cudaStream_t stream_ = nullptr;
  cudaGraph_t graph_ = nullptr;
};

/// A plan as a CUDA graph.
class GraphExecutable final : public Executable {
 public:
  GraphExecutable(Gpu& gpu, const Plan& plan, std::vector<std::byte*> addresses)
      : gpu_(gpu), plan_(plan), addresses_(std::move(addresses)) {
    std::vector<std::string> sources;
    for (const Launch& launch : plan.launches) {
      const Job& job = jobs_.emplace_back(make_job(launch, gpu.hardware()));
      if (!job.source.empty()) sources.push_back(job.source);
      if (launch.tasks.front().product) prepare_blas();
    }
    const std::vector<Module> modules = load_modules(sources, gpu.hardware().architecture);
    auto next = modules.begin();
    for (const Job& job : jobs_)
      modules_.push_back(job.source.empty() ? std::nullopt : std::optional(*next++));
    single_ = record(1);
  }

  void run(std::int64_t count) override {
    cudaStream_t queue = gpu_.use();
    for (; count > 0; --count) check(cudaGraphLaunch(single_.get(), queue), "running a step");
  }

 private:
  Replay record(int steps) const {
    Capture capture;
    Nodes previous_step;
    for (int step = 0; step < steps; ++step) {
      std::vector<Nodes> ends;
      std::vector<bool> awaited(jobs_.size());
      for (std::size_t at = 0; at < jobs_.size(); ++at) {
        Nodes needs = plan_.launches[at].after.empty() ? previous_step : Nodes();
        for (const int before : plan_.launches[at].after) {
          needs.insert(needs.end(), ends[before].begin(), ends[before].end());
          awaited[before] = true;
        }
        jobs_[at].enqueue(
            {modules_[at], addresses_, Stream::borrow(gpu_.device(), capture.after(std::move(needs)))});
        ends.push_back(capture.latest());
      }
      previous_step.clear();
      for (std::size_t at = 0; at < jobs_.size(); ++at) {
        if (!awaited[at]) previous_step.insert(previous_step.end(), ends[at].begin(), ends[at].end());
      }
    }
    capture.after(std::move(previous_step));
    return capture.finish();
  }

  Gpu& gpu_;
  const Plan& plan_;
  std::vector<std::byte*> addresses_;
  std::vector<Job> jobs_;
  std::vector<std::optional<Module>> modules_;
  Replay single_;
};

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(Gpu& gpu) : gpu_(gpu), target_(gpu.hardware()) {}

  const Target& target() const override { return target_; }
  std::unique_ptr<Executable> compile(const Plan& plan, std::vector<std::byte*> addresses) override {
    cudaStream_t queue = gpu_.use();
    for (std::size_t id = 0; id < plan.slots.size(); ++id) {
      if (plan.slots[id].padded)
        check(cudaMemsetAsync(addresses[id], 0, plan.slots[id].bytes(), queue), "clearing memory");
    }
    return std::make_unique<GraphExecutable>(gpu_, plan, std::move(addresses));
  }

 private:
  Gpu& gpu_;
  GpuTarget target_;
};

}  // namespace

Backend& backend(int index) {
  static std::mutex mutex;
  static auto* const backends = new std::map<int, GpuBackend>;
  Gpu& gpu = Gpu::get(index);
  const std::scoped_lock lock(mutex);
  return backends->try_emplace(index, gpu).first->second;
}

}  // namespace lamina::detail::cuda
