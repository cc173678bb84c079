#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include <lamina/cuda/kernel.hpp>

#include "cuda/codegen/program_source.hpp"
#include "cuda/hardware.hpp"
#include "cuda/runtime/tensor_map.hpp"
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
  /// Whether it is one kernel that calls `grid_dependency_wait`, and so allows programmatic dependent launch:
  /// it may start before its predecessors end.
  bool programmatic = false;
  bool uses_blas = false;
  /// Those of a scan's body. The scan's own job is recorded around them, unless it has an `enqueue` for all
  /// turns.
  std::vector<Job> body = {};
};
/// What a call's `KernelConfig::launcher` holds.
using Launcher = std::function<Job(const Task&)>;

/// Whether a scan's turns are recorded one after another, each with its own addresses. Otherwise it is a
/// while node, whose body copies each turn's entries.
bool is_unrolled(const Call& scan);

/// One for each launch. If LAMINA_DUMP_CUDA names a folder, their sources are written there.
std::vector<Job> make_jobs(const Plan& plan, const Hardware& hardware);

/// A generated kernel, whose statements see its addresses as `slots.at`.
struct KernelText {
  /// A file of cuda/kernels/, without its ending.
  std::string header;
  std::string definitions;
  std::string statements;
  SlotTable slots;
  std::array<std::int64_t, 3> grid;
  int threads;
  std::size_t shared_bytes;
  /// If set, the statements also see these as `first` and `second`.
  std::function<std::array<TensorMap, 2>(std::span<std::byte* const> addresses)> maps = {};
  /// So many blocks along the grid's x and y form a cluster.
  std::array<int, 2> cluster = {1, 1};
  /// If set, registers are rationed so that a multiprocessor holds so many blocks.
  int resident_blocks = 0;
  /// What its tensor cores multiply.
  Precision precision = Precision::bf16;
};
Job kernel_job(KernelText kernel);

}  // namespace lamina::detail::cuda
