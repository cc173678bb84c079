#include <algorithm>
#include <numeric>

#include "cuda/engines/engines.hpp"
#include "cuda/kernels/conv_problem.cuh"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

constexpr int threads = 256;

/// The length of the fewest equal pieces, none longer than `most`, that cover `count`.
int piece_of(int count, int most) { return static_cast<int>(divide_up(count, divide_up(count, most))); }

/// The parameters of `Depthwise`.
struct DepthwiseTiling {
  DepthwiseTiling(const Contraction& op, const Hardware& hardware)
      : problem(op.layout, op.result == Role::input),
        lanes(op.precision == Precision::f64 ? 1 : std::gcd(op.layout.channels, 2)),
        across(op.layout.channels / lanes % 32 == 0 ? 32 : 16),
        strip(piece_of(problem.width.positions(), std::max(1, 16 / problem.width.step()))),
        taps(piece_of(problem.width.taps(), std::max(1, 11 / std::abs(problem.width.delta())))) {
    const std::int64_t chunks = divide_up(op.layout.channels / lanes, across);
    const std::int64_t lines = problem.rows / problem.width.positions();
    const std::int64_t strips = divide_up(problem.width.positions(), strip);
    const std::int64_t runs = problem.taps / problem.width.taps() * divide_up(problem.width.taps(), taps);
    splits = std::clamp<std::int64_t>(4 * threads * hardware.multiprocessors / (chunks * across * runs), 1,
                                      lines * strips);
    blocks = chunks * (op.result == Role::filter ? divide_up(splits * runs, threads / across)
                                                 : strips * divide_up(lines, threads / across));
  }

  ConvProblem problem;
  int lanes, across, strip, taps;
  std::int64_t splits, blocks;
};

Job depthwise_job(const Contraction& op, const DepthwiseTiling& tiling, const Task& task) {
  const Call& call = *task.call;
  const bool is_wgrad = op.result == Role::filter;
  SlotTable slots(is_wgrad ? std::vector{call.operands[0], call.operands[1], call.results[0]}
                           : source_and_filter(op, call));
  const std::string programs =
      is_wgrad ? "" : programs_of(task, widest_lanes(task.body, tiling.lanes), slots);
  return kernel_job(
      {.header = "depthwise",
       .definitions = programs,
       .statements = fmt::format("Depthwise<{}, {}, {}, {}, {}, {}, {}>::{}(slots.at);", source_of(op.layout),
                                 op.result == Role::input, factor_type(op.precision), tiling.lanes,
                                 tiling.across, tiling.strip, tiling.taps,
                                 is_wgrad ? fmt::format("correlate<{}>", tiling.splits) : "convolve<Body>"),
       .slots = slots,
       .grid = {tiling.blocks, tiling.problem.phases, 1},
       .threads = threads,
       .shared_bytes = 0});
}

}  // namespace

NodeId lower_depthwise(Lowering& out, const Node& node, const Hardware& hardware) {
  const auto& op = node.as<Contraction>();
  NodeIds operands;
  for (const int which : {0, 1}) {
    const NodeId x = rounded(out, node.inputs[which], op.precision, factor_type(op.precision));
    operands.push_back(out.in_memory(
        x, Layout::channels_last(out.graph[x].shape, op.operand(which) == Role::filter ? 0 : 1)));
  }
  const DepthwiseTiling tiling(op, hardware);
  KernelConfig config{.name = std::string("depthwise ") + pass_name(op),
                      .launcher = Launcher(std::bind_front(depthwise_job, op, tiling)),
                      .flops = op.flops()};
  if (op.result != Role::filter) config.epilogue = Epilogue{};
  const Shape shape = config.epilogue ? node.shape : node.shape.inserted(0, tiling.splits);
  return sum_splits(
      out, node, out.call(config, operands, sum_type(op.precision), shape, Layout::channels_last(shape, 1)));
}

}  // namespace lamina::detail::cuda
