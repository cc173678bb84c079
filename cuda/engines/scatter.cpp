#include "framework/plan/lowering/scatter.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/engines/engines.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

std::string problem_source(const ScatterProblem& problem) {
  return fmt::format(R"(struct Problem {{
  using T = {};
  using Key = {};
  static constexpr i64 parts = {}, outer = {}, length = {}, entries = {}, inner = {}, bits = {};
  static constexpr bool keys_have_outer = {}, keys_have_inner = {}, adds = {};
}};
)",
                     problem.dtype, problem.key_type, problem.parts, problem.outer, problem.length,
                     problem.entries, problem.inner, 61 - std::bit_width<std::uint64_t>(problem.length),
                     problem.keys_have_outer, problem.keys_have_inner, problem.adds);
}

Job scatter_job(const ScatterProblem& problem, const Hardware& hardware, const Task& task) {
  const std::int64_t width = problem.keys_have_inner ? 1 : problem.inner;
  const std::int64_t lanes = std::gcd(width, 16 / static_cast<std::int64_t>(size_of(problem.dtype)));
  const std::int64_t vectors = width / lanes;
  const std::int64_t lines = problem.parts * problem.outer * problem.inner / width;
  const std::int64_t keys = divide_up(problem.length, problem.parts);
  KernelText kernel{"scatter",
                    problem_source(problem),
                    fmt::format("Scatterer<Problem, {}>::by_columns(slots.at);", lanes),
                    task.call->operands,
                    {divide_up(lines * vectors, 256), 1, 1},
                    256,
                    0};
  // A wave of blocks that sort takes about as long as five keys in a row.
  if (keys <= 5 * divide_up(lines, 2 * hardware.multiprocessors)) return kernel_job(kernel);

  // Every block reads all its line's keys, so there is one wave of them.
  const std::int64_t wanted = divide_up(hardware.multiprocessors, lines);
  const std::int64_t band =
      divide_up(vectors, std::clamp<std::int64_t>(vectors / 32, 1, std::max(wanted, vectors >> 12)));
  const std::int64_t bands = divide_up(vectors, band);
  const auto owners = std::bit_floor<std::uint64_t>(std::max(
      {std::int64_t{1}, problem.entries >> 30, std::min({wanted / bands, problem.entries, keys / 8})}));
  const std::uint64_t most_threads = hardware.shared_bytes > 65 << 10 ? 1024 : 512;
  const std::uint64_t work = std::max<std::uint64_t>(keys / 4, keys / owners * band / 4);
  kernel.threads = static_cast<int>(std::clamp<std::uint64_t>(std::bit_ceil(work), 128, most_threads));
  kernel.statements = fmt::format("Scatterer<Problem, {}>::by_entries<{}, {}, {}>(slots.at);", lanes, owners,
                                  band, kernel.threads);
  kernel.grid[0] = lines * bands * static_cast<std::int64_t>(owners);
  kernel.shared_bytes = 64 * kernel.threads + 16;
  return kernel_job(kernel);
}

/// A few rows' sums in a large table of zeros. Each entry has the last turn that names it, and the sums lie
/// at those turns, so the table is a gather that fuses with its readers, such as an optimizer.
NodeId sparse_sums(Lowering& out, const Node& node, const Hardware& hardware) {
  const Shape values = out.graph[node.inputs[1]].shape, keys = out.graph[node.inputs[0]].shape;
  Shape entries = keys;
  entries[0] = node.shape[0];
  const auto is_negative = [&](NodeId x) {
    return out.apply(Fn::less, DType::boolean, {x, out.constant(DType::i32, out.graph[x].shape, 0)});
  };
  // A negative index gives `missing`.
  const auto gather = [&](NodeId x, NodeId indices, const Shape& shape, int missing) {
    const DType dtype = out.graph[x].dtype;
    const NodeId valid = out.apply(Fn::relu, DType::i32, {indices});
    return out.apply(Fn::where, dtype,
                     {out.broadcast(is_negative(indices), shape), out.constant(dtype, shape, missing),
                      out.add({Op::gather, dtype, shape, {x, valid}, Position{0}})});
  };
  const NodeId own = out.cast(node.inputs[0], DType::i32);
  const NodeId turns = out.reshape(out.add({Op::iota, DType::i32, {values[0]}}), keys);
  const NodeId last = cuda::lower_scatter(out,
                                          {Op::scatter,
                                           DType::i32,
                                           entries,
                                           {own, turns, out.constant(DType::i32, entries, -1)},
                                           Scatter{0, false}},
                                          hardware);
  const NodeId sums = cuda::lower_scatter(
      out, {Op::scatter, node.dtype, values, {gather(last, own, keys, -1), node.inputs[1]}, Scatter{0, true}},
      hardware);
  return gather(sums, last, node.shape, 0);
}

bool is_sparse(const Lowering& out, const Node& node, const ScatterProblem& problem) {
  return node.as<Scatter>().axis == 0 && node.inputs.size() == 2 && !problem.keys_have_inner &&
         problem.inner >= 8 && problem.entries >= 4 * problem.length &&
         node.bytes() >= 12 * out.costs.launch_bytes;
}

/// Sorting so many keys takes far longer than moving their narrow values. Atomics on a small table would
/// queue.
bool suits_fixed_point(const ScatterProblem& problem) {
  return problem.dtype == DType::f32 && (problem.keys_have_inner || problem.inner <= 8) &&
         problem.length >= 1 << 16 && problem.entries >= 4096 && problem.entries <= 4 * problem.length &&
         problem.outer * std::max(problem.length, problem.entries) * problem.inner < 1 << 30;
}

NodeId fixed_point_sums(Lowering& out, const Node& node, const ScatterProblem& problem) {
  const auto call = [&](const std::string& pass, NodeIds operands, DType dtype) {
    const bool adds = pass != "totals";
    if (adds) operands.push_back(out.in_memory(out.new_copy(out.constant(dtype, node.shape))));
    const std::int64_t blocks = adds ? divide_up(problem.outer * problem.length * problem.inner, 1024)
                                     : divide_up(node.shape.size(), 256);
    const auto job = [=](const Task& task) {
      std::vector<SlotId> slots = task.call->operands;
      slots.push_back(task.call->results[0]);
      return kernel_job({"fixed_point_scatter",
                         problem_source(problem),
                         fmt::format("FixedPointScatter<Problem>::{}(slots.at);", pass),
                         slots,
                         {blocks, 1, 1},
                         256,
                         0});
    };
    return out.call({.name = "scatter " + pass, .launcher = Launcher(job), .in_place = adds}, operands, dtype,
                    node.shape);
  };
  const NodeIds terms = keys_and_values(out, node, problem);
  const NodeId exponents = call("exponents", terms, DType::f32);
  const NodeId total =
      call("totals", {exponents, call("sums", {terms[0], terms[1], exponents}, DType::i64)}, DType::f32);
  return node.inputs.size() == 3 ? out.apply(Fn::add, node.dtype, {node.inputs[2], total}) : total;
}

}  // namespace

NodeId lower_scatter(Lowering& out, const Node& node, const Hardware& hardware) {
  if (const ScatterProblem problem = scatter_problem(out.graph, node);
      problem.adds && problem.key_type == DType::i32 && !out.options.plain) {
    if (is_sparse(out, node, problem)) return sparse_sums(out, node, hardware);
    if (suits_fixed_point(problem)) return fixed_point_sums(out, node, problem);
  }
  return detail::lower_scatter(out, node, [&](const ScatterProblem& problem) {
    if (problem.length >> 31 != 0) fail("{} indices along one axis are too many for a GPU", problem.length);
    return Launcher(std::bind_front(scatter_job, problem, hardware));
  });
}

}  // namespace lamina::detail::cuda
