#include "cuda/backend.hpp"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/codegen/job.hpp"
#include "cuda/runtime/blas.hpp"
#include "cuda/runtime/capture.hpp"
#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/gpu.hpp"
#include "cuda/runtime/initcheck.hpp"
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

/// Whether each launch lies on a longest chain of launches.
std::vector<bool> find_critical(const std::vector<Launch>& launches) {
  std::vector<int> before(launches.size());
  std::vector<int> behind(launches.size());
  for (std::size_t at = 0; at < launches.size(); ++at) {
    for (const int needed : launches[at].after) before[at] = std::max(before[at], before[needed] + 1);
  }
  for (std::size_t at = launches.size(); at-- > 0;) {
    for (const int needed : launches[at].after) behind[needed] = std::max(behind[needed], behind[at] + 1);
  }
  const int longest = launches.empty() ? 0 : std::ranges::max(before);
  std::vector<bool> critical(launches.size());
  for (std::size_t at = 0; at < launches.size(); ++at) critical[at] = before[at] + behind[at] == longest;
  return critical;
}

/// A plan as a CUDA graph.
class GraphExecutable final : public Executable {
 public:
  GraphExecutable(Gpu& gpu, const Plan& plan, std::vector<std::byte*> addresses)
      : gpu_(gpu), plan_(plan), addresses_(std::move(addresses)), critical_(find_critical(plan.launches)) {
    const NvtxRange range("lamina: compile");
    std::vector<std::string> sources;
    jobs_ = make_jobs(plan, gpu.hardware());
    for (const Job& job : jobs_) {
      if (!job.source.empty()) sources.push_back(job.source);
      if (job.uses_blas) prepare_blas();
    }
    const std::vector<Module> modules = load_modules(sources, gpu.hardware().architecture);
    auto next = modules.begin();
    for (const Job& job : jobs_)
      modules_.push_back(job.source.empty() ? std::nullopt : std::optional(*next++));
    single_ = record(1);
  }

  void run(std::int64_t count) override {
    const NvtxRange range("lamina: step");
    cudaStream_t queue = gpu_.use();
    // Short steps share a launch, which costs the GPU some microseconds however small it is.
    const std::int64_t together = std::clamp<std::int64_t>(400 / (std::ssize(jobs_) + 1), 1, 16);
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
    std::vector<End> last;
    for (int i = 0; i < repeats; ++i) last = enqueue(capture, launch, last);
    const Replay replay = capture.finish({});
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
  using End = Capture::Edge;

  static std::shared_ptr<CUevent_st> make_event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "timing a kernel");
    return {event, cudaEventDestroy};
  }

  /// Records launch `at` behind `needs`, and gives what its successors must wait for.
  std::vector<End> enqueue(Capture& capture, std::size_t at, std::vector<End> needs) const {
    if (plan_.launches[at].tasks[0].is_join()) return needs;
    const bool programmatic =
        jobs_[at].programmatic && gpu_.hardware().architecture >= 90 && !under_initcheck();
    // Off the critical path, starting early only takes room from the kernels that are on it.
    for (End& need : needs) need.programmatic = need.programmatic && programmatic && critical_[at];
    jobs_[at].enqueue({modules_[at], addresses_, Stream::borrow(gpu_.device(), capture.after(needs))});
    std::vector<End> ends;
    for (cudaGraphNode_t node : capture.latest()) ends.push_back({node, programmatic});
    return ends;
  }

  Replay record(std::int64_t steps) const {
    Capture capture;
    std::vector<End> previous_step;
    std::vector<cudaGraphNode_t> urgent;
    for (std::int64_t step = 0; step < steps; ++step) {
      std::vector<std::vector<End>> ends;
      std::vector<bool> awaited(jobs_.size());
      for (std::size_t at = 0; at < jobs_.size(); ++at) {
        std::vector<End> needs = plan_.launches[at].after.empty() ? previous_step : std::vector<End>();
        for (const int before : plan_.launches[at].after) {
          needs.insert(needs.end(), ends[before].begin(), ends[before].end());
          awaited[before] = true;
        }
        // Joins pass their own on, so an edge may come twice.
        std::ranges::sort(needs, {}, &End::from);
        needs.erase(std::ranges::unique(needs, {}, &End::from).begin(), needs.end());
        if (under_initcheck() && at > 0) needs = ends.back();
        ends.push_back(enqueue(capture, at, std::move(needs)));
        if (critical_[at] && jobs_[at].programmatic) urgent.push_back(ends.back().front().from);
      }
      previous_step.clear();
      for (std::size_t at = 0; at < jobs_.size(); ++at) {
        if (!awaited[at]) previous_step.insert(previous_step.end(), ends[at].begin(), ends[at].end());
      }
    }
    for (End& end : previous_step) end.programmatic = false;
    capture.after(previous_step);
    return capture.finish(urgent);
  }

  Gpu& gpu_;
  const Plan& plan_;
  std::vector<std::byte*> addresses_;
  std::vector<bool> critical_;
  std::vector<Job> jobs_;
  std::vector<std::optional<Module>> modules_;
  Replay single_;
  Replay several_;
};

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(Gpu& gpu) : gpu_(gpu), target_(gpu.hardware()) {}

  const Target& target() const override { return target_; }
  std::unique_ptr<Executable> compile(const Plan& plan, std::vector<std::byte*> addresses) override {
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
