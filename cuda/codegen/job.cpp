#include "cuda/codegen/job.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "cuda/codegen/loops.hpp"
#include "cuda/engines/engines.hpp"
#include "cuda/runtime/compiler.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

void write_text(const std::filesystem::path& path, const std::string& text) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  if (!(std::ofstream(path) << text << std::flush)) fail("LAMINA_DUMP_CUDA: can't write {}", path.string());
}

/// The launches have the numbers that the plan's description gives them.
void dump(const Plan& plan, const std::vector<Job>& jobs, const std::filesystem::path& folder) {
  static std::atomic<int> plans = 0;
  const std::filesystem::path own = folder / fmt::format("plan-{}-{}", getpid(), plans++);
  write_text(own / "plan.txt", describe(plan));
  for (const KernelFile& file : kernel_files()) write_text(own / file.name, file.text);
  for (std::size_t at = 0, number = 0; at < jobs.size();
       number += plan.launches[at++].tasks[0].is_join() ? 0 : 1) {
    if (!jobs[at].source.empty()) write_text(own / fmt::format("{}.cu", number), jobs[at].source);
  }
}

const char* macro_of(Precision precision) {
  switch (precision) {
    case Precision::f16: return "#define LAMINA_F16\n";
    case Precision::tf32: return "#define LAMINA_TF32\n";
    case Precision::f32: return "#define LAMINA_F32\n";
    default: return "";
  }
}

Job scan_job(const Call& call, const Hardware& hardware) {
  if (std::optional<Job> resident = resident_job(call, hardware)) return *std::move(resident);
  return {.source = is_unrolled(call) ? "" : "#include \"cuda/kernels/scan.cuh\"\n",
          .enqueue = nullptr,
          .body = make_jobs(call.config->scan->body, hardware)};
}

}  // namespace

bool is_unrolled(const Call& scan) {
  const ScanPlan& plan = *scan.config->scan;
  // Kernels load vectors from the start of a tensor.
  const auto is_aligned = [](const ScanPlan::Move& move) { return move.bytes % 16 == 0; };
  const auto is_scan = [](const Launch& launch) {
    return launch.tasks[0].call && launch.tasks[0].call->config->scan;
  };
  return !plan.is_dynamic() && std::ranges::all_of(plan.moves(scan), is_aligned) &&
         std::ranges::none_of(plan.body.launches, is_scan) &&
         plan.turns * std::ssize(plan.body.launches) <= 4096;
}

std::vector<Job> make_jobs(const Plan& plan, const Hardware& hardware) {
  std::vector<Job> jobs;
  jobs.reserve(plan.launches.size());
  for (const Launch& launch : plan.launches) {
    const Task& first = launch.tasks.front();
    if (first.call && first.call->config->scan) {
      jobs.push_back(scan_job(*first.call, hardware));
      continue;
    }
    if (std::ranges::any_of(launch.tasks, &Task::chains)) {
      jobs.push_back(chain_job(launch.tasks, plan.slots, hardware));
      continue;
    }
    jobs.push_back(first.call        ? std::any_cast<const Launcher&>(first.call->config->launcher)(first)
                   : first.is_join() ? Job{"", [](const JobContext&) {}}
                                     : loop_job(launch.tasks, hardware));
  }
  if (const char* folder = std::getenv("LAMINA_DUMP_CUDA"); folder != nullptr && *folder != '\0')
    dump(plan, jobs, folder);
  return jobs;
}

Job kernel_job(KernelText kernel) {
  if (!std::in_range<int>(kernel.grid[0])) fail("{} blocks are too many for one GPU launch", kernel.grid[0]);
  std::string source = fmt::format(
      "{}#include \"cuda/kernels/{}.cuh\"\nusing namespace lamina;\n{}"
      "extern \"C\" __global__ void {}__launch_bounds__({}{}) run(const __grid_constant__ Slots<{}> slots{}) "
      "{{\n{}\n}}\n",
      macro_of(kernel.precision), kernel.header, std::exchange(kernel.definitions, {}),
      kernel.cluster != std::array{1, 1}
          ? fmt::format("__cluster_dims__({}, {}) ", kernel.cluster[0], kernel.cluster[1])
          : "",
      kernel.threads, kernel.resident_blocks > 0 ? fmt::format(", {}", kernel.resident_blocks) : "",
      kernel.slots.entries.size(),
      kernel.maps ? ", const __grid_constant__ TensorMap first, const __grid_constant__ TensorMap second"
                  : "",
      kernel.statements);
  const auto enqueue = [kernel = std::move(kernel)](const JobContext& context) {
    std::vector<std::byte*> addresses;
    addresses.reserve(kernel.slots.entries.size());
    for (const auto& [slot, bytes] : kernel.slots.entries)
      addresses.push_back(context.addresses[slot] + bytes);
    const std::array<TensorMap, 2> maps =
        kernel.maps ? kernel.maps(context.addresses) : std::array<TensorMap, 2>{};
    const std::array<const void*, 3> arguments{addresses.data(), maps.data(), maps.data() + 1};
    const std::array bytes{addresses.size() * sizeof(void*), sizeof(TensorMap), sizeof(TensorMap)};
    const Dim3 grid(kernel.grid[0], kernel.grid[1], kernel.grid[2]);
    Function(*context.module, "run", std::span(bytes).first(kernel.maps ? 3 : 1))
        .launch({grid, static_cast<unsigned>(kernel.threads), kernel.shared_bytes, context.stream},
                arguments.data());
  };
  return {std::move(source), enqueue, true};
}

}  // namespace lamina::detail::cuda
