#pragma once

#include <map>

#include "cuda/codegen/job.hpp"
#include "cuda/runtime/capture.hpp"
#include "cuda/runtime/gpu.hpp"

namespace lamina::detail::cuda {

/// Compiles a plan's kernels, and records them into CUDA graphs.
class Recorder {
 public:
  /// What the next launch must wait for.
  using Ends = std::vector<Capture::Edge>;
  using Addresses = std::span<std::byte* const>;
  /// A graph that is being recorded, and its kernels whose blocks go ahead of the others'.
  struct Recording {
    Capture& capture;
    std::vector<cudaGraphNode_t> urgent = {};
  };

  /// `plan` outlives it.
  Recorder(const Gpu& gpu, const Plan& plan);

  Ends record_plan(Recording& out, Addresses addresses, const Ends& needs) const {
    return record(out, plan_, jobs_, addresses, needs);
  }
  Ends record_launch(Recording& out, std::size_t at, Addresses addresses, const Ends& needs) const {
    return record(out, plan_.launches[at], jobs_[at], true, addresses, needs);
  }

 private:
  Ends record(Recording& out, const Plan& plan, const std::vector<Job>& jobs, Addresses addresses,
              const Ends& needs) const;
  Ends record(Recording& out, const Launch& launch, const Job& job, bool is_critical, Addresses addresses,
              Ends needs) const;
  Ends start_scan(Capture& capture, const Call& call, Addresses addresses, const Ends& needs) const;
  Ends record_turns(Recording& out, const Call& call, const Job& job, Addresses addresses, Ends needs) const;
  Ends record_while(Capture& capture, const Call& call, const Job& job, Addresses addresses,
                    const Ends& needs) const;

  const Gpu& gpu_;
  const Plan& plan_;
  std::vector<Job> jobs_;
  std::map<const Job*, std::optional<Module>> modules_;
};

}  // namespace lamina::detail::cuda
