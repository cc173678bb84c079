// A batched matmul runs on our own kernel, which takes any strides and fuses, unless cuBLAS would be faster.

#include <algorithm>
#include <numeric>

#include "cuda/engines/engines.hpp"
#include "cuda/runtime/blas.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

/// The most neighbouring elements, in lines of `length`, that every load of the view can take at once.
std::int64_t vector_lanes(const MatrixView& view, std::int64_t length, DType dtype) {
  std::int64_t lanes = 16 / static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t step : {view.offset, view.pitch, length}) lanes = std::gcd(lanes, step);
  for (const std::int64_t step : view.batch_strides) lanes = std::gcd(lanes, step);
  return lanes;
}

std::string view_source(const char* name, const MatmulProblem& problem, const MatrixView& view,
                        std::int64_t size, bool depth_major, DType dtype) {
  std::string start = std::to_string(view.offset);
  std::int64_t inside = problem.batches();
  for (std::size_t axis = 0; axis < problem.batch.size(); ++axis) {
    inside /= problem.batch[axis];
    start += fmt::format(" + i64(unsigned(batch) / {}U % {}U) * {}", inside, problem.batch[axis],
                         view.batch_strides[axis]);
  }
  return fmt::format(
      "struct {} {{\n  static constexpr int size = {}, lanes = {};\n  static constexpr i64 pitch = {};\n"
      "  static constexpr bool depth_major = {};\n  LAMINA_INLINE static i64 start(i64 batch) {{ return {}; "
      "}}\n}};\n",
      name, size, vector_lanes(view, depth_major ? problem.depth : size, dtype), view.pitch, depth_major,
      start);
}

std::int64_t tile_count(const MatmulProblem& problem) {
  return problem.batches() * divide_up(problem.rows, 64) * divide_up(problem.columns, 64);
}

Job own_job(const MatmulProblem& problem, DType dtype, const Task& task) {
  const DType sums = widened(dtype);
  const int step = !is_half(dtype) ? 16 : problem.depth % 64 == 0 ? 64 : 32;
  SlotTable slots(task.call->operands);
  const std::string definitions =
      view_source("Left", problem, problem.left, problem.rows, !problem.left.transposed, dtype) +
      view_source("Right", problem, problem.right, problem.columns, problem.right.transposed, dtype) +
      programs_of(task, widest_lanes(task.body, 8), slots);
  return kernel_job({.header = "matmul",
                     .definitions = definitions,
                     .statements = fmt::format("batched_matmul<{}, {}, Left, Right, {}, {}, Body>(slots.at);",
                                               dtype, sums, problem.depth, step),
                     .slots = slots,
                     .grid = {tile_count(problem), 1, 1},
                     .threads = 128,
                     .shared_bytes = 64 * 72 * size_of(sums),
                     .precision = precision_of(dtype)});
}

/// cuBLAS takes one batch axis, the longest. Each entry of the others is a call.
Job blas_job(const MatmulProblem& problem, Precision precision, DType operands, DType result,
             const Task& task) {
  const auto enqueue = [=, call = *task.call](const JobContext& context) {
    const auto axis = std::ranges::max_element(problem.batch) - problem.batch.begin();
    const std::int64_t count = problem.batch[axis];
    const std::int64_t inside = std::accumulate(problem.batch.begin() + axis + 1, problem.batch.end(),
                                                std::int64_t{1}, std::multiplies{});
    const std::int64_t size = problem.rows * problem.columns;
    for (std::int64_t other = 0; other < problem.batches() / count; ++other) {
      const std::int64_t first = other / inside * inside * count + other % inside;
      const auto matrix = [&](const MatrixView& view, SlotId slot) {
        return Matrix{context.addresses[slot] + problem.start(view, first) * size_of(operands), operands,
                      view.pitch, view.batch_strides[axis], view.transposed};
      };
      const Matrix products{context.addresses[call.results[0]] + first * size * size_of(result), result,
                            problem.columns, inside * size};
      gemm({matrix(problem.left, call.operands[0]), matrix(problem.right, call.operands[1]), products,
            problem.rows, problem.columns, problem.depth, count},
           precision, std::span(context.addresses[call.workspace], call.config->workspace_bytes),
           context.stream.handle());
    }
  };
  return {"", enqueue, false, true};
}

/// By a rough count of clock cycles, in each of which a multiprocessor gets 12 bytes from memory.
bool blas_is_faster(const MatmulProblem& problem, Precision precision, DType dtype,
                    const Hardware& hardware) {
  const auto& [rows, columns, depth, left, right, batch] = problem;
  const auto each = static_cast<double>(problem.batches()) / hardware.multiprocessors;
  const double memory =
      each * static_cast<double>((depth * (rows + columns) + rows * columns) * size_of(dtype)) / 12;
  // For 16 of the depth: a tile's throughput, and the latency of its loads.
  const std::int64_t step = is_half(dtype) ? 100 : dtype == DType::f32 ? 800 : 2000;
  const std::int64_t waves = divide_up(tile_count(problem), hardware.multiprocessors);
  const auto own = static_cast<double>(divide_up(depth, 16) *
                                       std::max(waves * step, is_half(dtype) ? step + 100 : step + 400));
  const double flops_per_cycle = is_half(dtype) ? 2500 : precision == Precision::tf32 ? 1200 : 200;
  const std::int64_t calls = problem.batches() / std::ranges::max(batch);
  const double blas =
      each * 2 * static_cast<double>(round_up(rows, 32) * round_up(columns, 32) * depth) / flops_per_cycle;
  return std::max(memory, blas) + 2000.0 * static_cast<double>(calls) < std::max(memory, own);
}

}  // namespace

NodeId lower_matmul(Lowering& out, const Node& node, const Hardware& hardware) {
  const Precision precision = node.as<Matmul>().precision;
  const ConvEngine engine = out.options.plain ? ConvEngine::im2col : out.options.engine;
  if (const char* refusal = tensor_core_obstacle(precision, hardware);
      refusal != nullptr && engine == ConvEngine::implicit)
    fail("the implicit engine can't run {}", refusal);
  if (const std::optional<NodeId> unrolled = unrolled_matmul(out, node)) return *unrolled;

  const DType dtype = operand_type(precision, hardware);
  auto [problem, tensors] = matmul_operands(out, node, dtype);
  if (problem.batch.empty())
    problem.batch = {1}, problem.left.batch_strides = problem.right.batch_strides = {0};
  const DType result = dtype == node.dtype ? dtype : sum_type(precision);
  const bool lacks_mma = is_half(dtype) && tensor_core_obstacle(precision, hardware) != nullptr;
  const bool on_blas =
      engine == ConvEngine::im2col || lacks_mma || node.shape.size() / problem.columns >= 1 << 30 ||
      (engine == ConvEngine::automatic && blas_is_faster(problem, precision, dtype, hardware));
  KernelConfig config =
      on_blas ? KernelConfig{"batched cublas",
                             Launcher(std::bind_front(blas_job, problem, precision, dtype, result)),
                             std::nullopt, blas_workspace_bytes(out.graph.flops(node), hardware)}
              : KernelConfig{"batched matmul", Launcher(std::bind_front(own_job, problem, dtype)),
                             Epilogue{node.shape.rank() - 1}};
  config.flops = out.graph.flops(node);
  return out.cast(out.call(std::move(config), tensors, result, node.shape), node.dtype);
}

}  // namespace lamina::detail::cuda
