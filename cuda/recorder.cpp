#include "cuda/recorder.hpp"

#include <algorithm>

#include "cuda/runtime/blas.hpp"
#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/initcheck.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cuda {
namespace {

using Ends = Recorder::Ends;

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

void collect_jobs(const std::vector<Job>& jobs, std::vector<const Job*>& all) {
  for (const Job& job : jobs) all.push_back(&job), collect_jobs(job.body, all);
}

/// Records work that starts only when all of `needs` have ended, and adds its own end to `ends`.
void record_after(Capture& capture, Ends needs, Ends& ends,
                  const std::function<void(cudaStream_t)>& enqueue) {
  for (Capture::Edge& need : needs) need.programmatic = false;
  enqueue(capture.after(needs));
  for (cudaGraphNode_t node : capture.latest()) ends.push_back({node});
}

/// Points the entries among a body's `inner` addresses to where they lie at `position`.
void point_entries(std::vector<std::byte*>& inner, const ScanPlan& scan,
                   const std::vector<ScanPlan::Move>& moves, Recorder::Addresses outer,
                   std::int64_t position) {
  for (const auto& [entry, all, bytes, is_input] : moves) inner[entry] = outer[all] + position * bytes;
  for (SlotId slot = 0; slot < std::ssize(inner); ++slot) {
    if (const SlotId alias = scan.body.slots[slot].alias; alias != none) inner[slot] = inner[alias];
  }
}

/// As in cuda/kernels/scan.cuh.
struct Progress {
  const void* turn;
  const void* count;
  const void* stop;
  int turns;
  bool reverse;
};

}  // namespace

Recorder::Recorder(const Gpu& gpu, const Plan& plan)
    : gpu_(gpu), plan_(plan), jobs_(make_jobs(plan, gpu.hardware())) {
  std::vector<const Job*> all;
  collect_jobs(jobs_, all);
  std::vector<std::string> sources;
  for (const Job* job : all) {
    if (!job->source.empty()) sources.push_back(job->source);
    if (job->uses_blas) prepare_blas();
  }
  const std::vector<Module> modules = load_modules(sources, gpu.hardware().architecture);
  for (auto next = modules.begin(); const Job* job : all)
    modules_[job] = job->source.empty() ? std::nullopt : std::optional(*next++);
}

Ends Recorder::record(Recording& out, const Plan& plan, const std::vector<Job>& jobs, Addresses addresses,
                      const Ends& needs) const {
  const std::vector<bool> critical = find_critical(plan.launches);
  std::vector<Ends> ends;
  std::vector<bool> awaited(jobs.size());
  for (std::size_t at = 0; at < jobs.size(); ++at) {
    Ends own = plan.launches[at].after.empty() ? needs : Ends();
    for (const int before : plan.launches[at].after) {
      own.insert(own.end(), ends[before].begin(), ends[before].end());
      awaited[before] = true;
    }
    // Joins pass their own on, so an edge may come twice.
    std::ranges::sort(own, {}, &Capture::Edge::from);
    own.erase(std::ranges::unique(own, {}, &Capture::Edge::from).begin(), own.end());
    if (under_initcheck() && at > 0) own = ends.back();
    ends.push_back(record(out, plan.launches[at], jobs[at], critical[at], addresses, std::move(own)));
  }
  Ends last = jobs.empty() ? needs : Ends();
  for (std::size_t at = 0; at < jobs.size(); ++at) {
    if (!awaited[at]) last.insert(last.end(), ends[at].begin(), ends[at].end());
  }
  return last;
}

Ends Recorder::record(Recording& out, const Launch& launch, const Job& job, bool is_critical,
                      Addresses addresses, Ends needs) const {
  const Task& first = launch.tasks[0];
  if (first.is_join()) return needs;
  std::vector<std::byte*> inner;
  if (first.call && first.call->config->scan) {
    const Call& call = *first.call;
    needs = start_scan(out.capture, call, addresses, needs);
    if (!job.enqueue)
      return is_unrolled(call) ? record_turns(out, call, job, addresses, needs)
                               : record_while(out.capture, call, job, addresses, needs);
    const ScanPlan& scan = *call.config->scan;
    inner = scan.addresses(call, addresses);
    point_entries(inner, scan, scan.moves(call), addresses, 0);
    addresses = inner;
  }
  const bool programmatic = job.programmatic && gpu_.hardware().architecture >= 90 && !under_initcheck();
  // Off the critical path, starting early only takes room from the kernels that are on it.
  for (Capture::Edge& need : needs) need.programmatic = need.programmatic && programmatic && is_critical;
  job.enqueue({modules_.at(&job), addresses, Stream::borrow(gpu_.device(), out.capture.after(needs))});
  Ends ends;
  for (cudaGraphNode_t node : out.capture.latest()) ends.push_back({node, programmatic});
  if (is_critical && job.programmatic) out.urgent.push_back(ends.front().from);
  return ends;
}

Ends Recorder::start_scan(Capture& capture, const Call& call, Addresses addresses, const Ends& needs) const {
  constexpr const char* action = "recording a scan";
  const ScanPlan& scan = *call.config->scan;
  Ends ends;
  const auto clear = [&](SlotId slot, std::int64_t bytes) {
    record_after(capture, needs, ends, [&](cudaStream_t stream) {
      check(cudaMemsetAsync(addresses[slot], 0, bytes, stream), action);
    });
  };
  if (scan.body.padded_bytes > 0) clear(call.workspace, scan.body.padded_bytes);
  for (int at = 0; at < std::ssize(scan.results); ++at) {
    const std::int64_t bytes = scan.results[at].bytes();
    if (at >= scan.carries && scan.is_dynamic()) clear(call.results[1 + at], bytes);
    if (at >= scan.carries) continue;
    record_after(capture, needs, ends, [&](cudaStream_t stream) {
      check(cudaMemcpyAsync(addresses[call.results[1 + at]], addresses[call.operands[at]], bytes,
                            cudaMemcpyDeviceToDevice, stream),
            action);
    });
  }
  return ends.empty() ? needs : ends;
}

Ends Recorder::record_turns(Recording& out, const Call& call, const Job& job, Addresses addresses,
                            Ends needs) const {
  const ScanPlan& scan = *call.config->scan;
  const std::vector<ScanPlan::Move> moves = scan.moves(call);
  std::vector<std::byte*> inner = scan.addresses(call, addresses);
  for (std::int64_t turn = 0; turn < scan.turns; ++turn) {
    point_entries(inner, scan, moves, addresses, scan.reverse ? scan.turns - 1 - turn : turn);
    needs = record(out, scan.body, job.body, inner, needs);
  }
  return needs;
}

Ends Recorder::record_while(Capture& capture, const Call& call, const Job& job, Addresses addresses,
                            const Ends& needs) const {
  const ScanPlan& scan = *call.config->scan;
  const std::vector<std::byte*> inner = scan.addresses(call, addresses);
  const Progress progress{
      addresses[call.results[0]], scan.count ? addresses[call.operands[*scan.count]] : nullptr,
      scan.stop() != none ? inner[scan.stop()] : nullptr, static_cast<int>(scan.turns), scan.reverse};
  const cudaGraphConditionalHandle condition = capture.new_condition();
  const Kernel<Progress, cudaGraphConditionalHandle, bool> advance(*modules_.at(&job), "advance");
  const Kernel<Progress, void*, void*, std::int64_t, bool> move(*modules_.at(&job), "move");
  const auto advanced = [&](Capture& into, const Ends& before, bool starts) {
    Ends ends;
    record_after(into, before, ends, [&](cudaStream_t stream) {
      advance({1, 1, 0, Stream::borrow(gpu_.device(), stream)}, progress, condition, starts);
    });
    return ends.front().from;
  };
  const auto moved = [&](Capture& into, const Ends& before, bool inputs) {
    Ends ends;
    for (const ScanPlan::Move& own : scan.moves(call)) {
      if (own.is_input != inputs) continue;
      const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(divide_up(own.bytes, 4096), 1024));
      record_after(into, before, ends, [&](cudaStream_t stream) {
        move({blocks, 256, 0, Stream::borrow(gpu_.device(), stream)}, progress, inner[own.entry],
             addresses[own.all], own.bytes, inputs);
      });
    }
    return ends.empty() ? before : ends;
  };
  const auto record_turn = [&](Capture& body) {
    Recording out{body};
    advanced(body, moved(body, record(out, scan.body, job.body, inner, moved(body, {}, true)), false), false);
  };
  return {{capture.add_while({advanced(capture, needs, true)}, condition, record_turn)}};
}

}  // namespace lamina::detail::cuda
