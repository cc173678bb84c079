#include "cuda/backend.hpp"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/recorder.hpp"
#include "cuda/target.hpp"

namespace lamina::detail::cuda {
namespace {

/// Names a stretch of the host's time for NVIDIA's profilers.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name) { nvtxRangePushA(name); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() { nvtxRangePop(); }
};

std::int64_t launches_in(const Plan& plan) {
  std::int64_t count = 0;
  for (const Launch& launch : plan.launches) {
    const ScanPlan* const scan = launch.tasks[0].call ? launch.tasks[0].call->config->scan.get() : nullptr;
    count += scan != nullptr ? scan->turns * launches_in(scan->body) : 1;
  }
  return count;
}

/// A plan as a CUDA graph.
class GraphExecutable final : public Executable {
 public:
  GraphExecutable(Gpu& gpu, const Plan& plan, std::vector<std::byte*> addresses)
      : gpu_(gpu), plan_(plan), addresses_(std::move(addresses)), recorder_(gpu, plan), single_(record(1)) {}

  void run(std::int64_t count) override {
    const NvtxRange range("lamina: step");
    cudaStream_t queue = gpu_.use();
    // Short steps share a launch, which costs the GPU some microseconds however small it is.
    const std::int64_t together = std::clamp<std::int64_t>(400 / (launches_ + 1), 1, 16);
    if (!several_ && together > 1 && count >= 4 * together) several_ = record(together);
    while (count > 0) {
      const bool many = several_ && count >= together;
      check(cudaGraphLaunch((many ? several_ : single_).get(), queue), "running a step");
      count -= many ? together : 1;
    }
  }

  double time(int launch) override {
    constexpr int repeats = 20;
    const NvtxRange range(plan_.launches[launch].tasks.front().origin.layer.c_str());
    cudaStream_t queue = gpu_.use();
    Capture capture;
    Recorder::Recording out{capture};
    Recorder::Ends last;
    for (int i = 0; i < repeats; ++i) last = recorder_.record_launch(out, launch, addresses_, last);
    const Replay replay = finish(capture, last, {});
    const std::array events{make_event(), make_event()};
    // The first replay warms the caches, and hides the launch of the second.
    for (const auto& event : events) {
      check(cudaGraphLaunch(replay.get(), queue), "timing a kernel");
      check(cudaEventRecord(event.get(), queue), "timing a kernel");
    }
    gpu_.drain(queue);
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events[0].get(), events[1].get()), "timing a kernel");
    return 1e-3 * milliseconds / repeats;
  }

 private:
  static std::shared_ptr<CUevent_st> make_event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "timing a kernel");
    return {event, cudaEventDestroy};
  }

  static Replay finish(Capture& capture, Recorder::Ends last, const std::vector<cudaGraphNode_t>& urgent) {
    for (Capture::Edge& end : last) end.programmatic = false;
    capture.after(last);
    return capture.finish(urgent);
  }

  Replay record(std::int64_t steps) const {
    Capture capture;
    Recorder::Recording out{capture};
    Recorder::Ends last;
    for (std::int64_t step = 0; step < steps; ++step) last = recorder_.record_plan(out, addresses_, last);
    return finish(capture, last, out.urgent);
  }

  Gpu& gpu_;
  const Plan& plan_;
  std::int64_t launches_ = launches_in(plan_);
  std::vector<std::byte*> addresses_;
  Recorder recorder_;
  Replay single_;
  Replay several_;
};

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(Gpu& gpu) : gpu_(gpu), target_(gpu.hardware()) {}

  const Target& target() const override { return target_; }
  std::unique_ptr<Executable> compile(const Plan& plan, std::vector<std::byte*> addresses) override {
    const NvtxRange range("lamina: compile");
    gpu_.use();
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
