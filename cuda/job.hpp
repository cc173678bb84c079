#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include <lamina/cuda/kernel.hpp>

#include "cuda/hardware.hpp"
#include "framework/plan/plan.hpp"

namespace lamina::detail::cuda {

/// What a launch needs once its source is compiled.
struct JobContext {
  /// Absent for a job without source.
  const std::optional<Module>& module;
  std::span<std::byte* const> addresses;
  Stream stream;
};

/// One launch of a plan on a GPU: CUDA source, and how to queue it. Making one needs no GPU.
struct Job {
  std::string source;
  std::function<void(const JobContext&)> enqueue;
};

Job make_job(const Launch& launch, const Hardware& hardware);

/// A job whose source has the kernel "run", which takes the addresses of `slots` as one `Slots` struct.
Job job_over_slots(std::string source, std::vector<SlotId> slots, const LaunchConfig& config);

}  // namespace lamina::detail::cuda
