#include <algorithm>
#include <numeric>

#include "cuda/engines/engines.hpp"
#include "cuda/runtime/blas.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

constexpr std::int64_t most_matrix_bytes = 128 << 20;
constexpr unsigned moving_threads = 256;

struct Im2colConfig {
  Contraction op;
  DType operands;
  DType result;
  /// The data gradient's columns are partial sums, which keep the accumulators' digits.
  DType matrix = op.result == Role::input ? widened(operands) : operands;
  std::int64_t splits = 1;
  std::int64_t blas_bytes = 0;
};

std::int64_t pitch_of(const Im2colLayout& layout) { return layout.columns() * layout.groups; }

/// A chunk holds whole splits, else whole samples, else as much of one sample as fits.
std::int64_t chunk_rows(const Im2colConfig& config) {
  const Im2colLayout& layout = config.op.layout;
  if (layout.pointwise()) return layout.rows();
  const std::int64_t row_bytes = pitch_of(layout) * static_cast<std::int64_t>(size_of(config.matrix));
  const std::int64_t fitting = std::clamp<std::int64_t>(most_matrix_bytes / row_bytes, 1, layout.rows());
  const std::int64_t unit = config.splits > 1 ? layout.rows() / config.splits : layout.sample_outputs();
  return fitting >= unit ? fitting / unit * unit : fitting;
}

/// Small filters give cuBLAS few tiles, so their rows are cut into equal splits.
std::int64_t choose_splits(const Im2colConfig& config, const Hardware& hardware) {
  const Contraction& op = config.op;
  const Im2colLayout& layout = op.layout;
  if (op.result != Role::filter || layout.groups > 1) return 1;
  const std::int64_t tiles = divide_up(layout.filters, 128) * divide_up(layout.columns(), 128);
  std::int64_t splits = std::clamp<std::int64_t>(layout.rows() / 512, 1,
                                                 std::max<std::int64_t>(1, hardware.multiprocessors / tiles));
  while (layout.rows() % splits != 0) --splits;
  return layout.rows() / splits <= chunk_rows(config) ? splits : 1;
}

int lanes_of(const Im2colConfig& config) {
  return std::gcd(config.op.layout.group_channels(), static_cast<int>(16 / size_of(config.matrix)));
}

std::string mover_source(const Im2colConfig& config) {
  const Im2colLayout& layout = config.op.layout;
  if (layout.pointwise()) return "";
  const bool far = std::max<std::int64_t>(
                       {layout.input_pixels() * layout.channels, layout.rows(), pitch_of(layout)}) >= 1 << 30;
  const std::string matrix = to_string(config.matrix);
  const std::string types =
      config.op.result == Role::input ? matrix + ", " + to_string(config.result) : matrix;
  return fmt::format(
      "#include \"cuda/kernels/im2col.cuh\"\nusing namespace lamina;\n"
      "extern \"C\" __global__ void run(const void* from, void* to, i64 first_row, i64 rows) {{\n"
      "  {}<{}, {}, {}, {}>(from, to, first_row, rows);\n}}\n",
      config.op.result == Role::input ? "col2im" : "im2col", source_of(layout), types, lanes_of(config),
      far ? "i64" : "i32");
}

void enqueue(const Im2colConfig& config, const Call& slots, const JobContext& context) {
  const Contraction& op = config.op;
  const Im2colLayout& layout = op.layout;
  const std::int64_t columns = layout.columns();
  const std::int64_t filters = layout.group_filters();
  const auto role = [&](Role which, std::int64_t pitch, std::int64_t group_stride) {
    if (which == op.result)
      return Matrix{context.addresses[slots.results[0]], config.result, pitch, group_stride};
    return Matrix{context.addresses[slots.operands.at(op.operand(0) == which ? 0 : 1)], config.operands,
                  pitch, group_stride};
  };
  const Matrix x = role(Role::input, layout.channels, columns);
  const Matrix w = role(Role::filter, columns, filters * columns);
  const Matrix y = role(Role::output, layout.filters, filters);
  std::byte* workspace = context.addresses[slots.workspace];
  const Matrix matrix = layout.pointwise()
                            ? x
                            : Matrix{workspace + config.blas_bytes, config.matrix, pitch_of(layout), columns};

  std::optional<Kernel<const void*, void*, std::int64_t, std::int64_t>> kernel;
  if (context.module) kernel.emplace(*context.module, "run");
  const auto move = [&](const Matrix& from, const Matrix& to, std::int64_t elements, std::int64_t first,
                        std::int64_t rows) {
    const auto blocks = static_cast<unsigned>(divide_up(elements / lanes_of(config), moving_threads));
    if (kernel) (*kernel)({blocks, moving_threads, 0, context.stream}, from.data, to.data, first, rows);
  };

  const std::int64_t chunk = chunk_rows(config);
  const std::int64_t sample = layout.sample_outputs();
  for (std::int64_t first = 0, rows = 0; first < layout.rows(); first += rows) {
    rows = std::min<std::int64_t>(
        chunk, config.splits == 1 && chunk < sample ? sample - first % sample : layout.rows() - first);
    if (op.result != Role::input) move(x, matrix, rows * matrix.pitch, first, rows);
    Gemm call{matrix, w.transpose(), y.from_row(first), rows, filters, columns, layout.groups};
    if (op.result == Role::input)
      call = {y.from_row(first), w, matrix, rows, columns, filters, layout.groups};
    if (op.result == Role::filter)
      call = {y.from_row(first).transpose(), matrix, w, filters, columns, rows, layout.groups, first > 0};
    if (config.splits > 1) {
      call.depth = layout.rows() / config.splits;
      call.batch = rows / call.depth;
      call.a.batch_stride = call.depth * y.pitch;
      call.b.batch_stride = call.depth * matrix.pitch;
      call.c = w.from_row(first / call.depth * filters);
      call.accumulate = false;
    }
    gemm(call, op.precision, std::span(workspace, config.blas_bytes), context.stream.handle());
    if (op.result == Role::input)
      move(matrix, x, divide_up(rows, sample) * layout.sample_inputs() * layout.channels, first, rows);
  }
}

}  // namespace

ContractionKernel im2col_kernel(const Contraction& op, DType result, const Hardware& hardware) {
  const DType operands = operand_type(op.precision, hardware);
  const bool rounds = result == operands && op.result != Role::filter;
  Im2colConfig config{op, operands, rounds ? operands : sum_type(op.precision)};
  config.splits = choose_splits(config, hardware);
  config.blas_bytes = blas_workspace_bytes(op.flops(), hardware);
  const std::int64_t elements = op.layout.pointwise() ? 0 : chunk_rows(config) * pitch_of(op.layout);
  const auto job = [config](const Task& task) {
    return Job{mover_source(config),
               [config, call = *task.call](const JobContext& context) { enqueue(config, call, context); },
               false, true};
  };
  return {{"cublas", Launcher(job), std::nullopt,
           config.blas_bytes + elements * static_cast<std::int64_t>(size_of(config.matrix))},
          operands,
          config.result,
          1,
          config.splits};
}

}  // namespace lamina::detail::cuda
