// Chooses the kernel for a contraction or a matmul.

#include "cpu/bf16_units.hpp"
#include "cpu/kernels/conv.hpp"
#include "cpu/kernels/depthwise_pass.hpp"
#include "cpu/kernels/gemm.hpp"
#include "cpu/kernels/gemv.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/thin_conv.hpp"
#include "cpu/kernels/wgrad.hpp"
#include "cpu/kernels/winograd_conv.hpp"
#include "cpu/kernels/winograd_wgrad.hpp"
#include "framework/plan/lowering/depthwise.hpp"
#ifdef __AVX512BW__
#include "cpu/kernels/pair_matmul.hpp"
#endif

namespace lamina::detail::cpu {
namespace {

template <class Pass>
ContractionKernel kernel_of(const Pass& pass) {
  ContractionKernel kernel = pass.kernel();
  kernel.config.launcher =
      Launcher([pass](const Task& task, Addresses addresses) { return pass.bind(task, addresses); });
  return kernel;
}

template <class T>
ContractionKernel matrix_kernel(const GemmSetup& setup) {
  return Gemv<T>::suits(setup.problem) ? kernel_of(Gemv<T>(setup)) : kernel_of(Gemm<T>(setup));
}

/// A contraction without windows or groups is a product of plain matrices. The weight gradient, dW = dY' X,
/// runs as one only if its rows are long, and the pixels too few for threads to divide them.
std::optional<GemmSetup> as_gemm(const Contraction& op, std::int64_t threads) {
  const Im2colLayout& layout = op.layout;
  if (!layout.pointwise() || layout.groups > 1) return std::nullopt;
  const std::int64_t pixels = layout.rows();
  const std::int64_t in = layout.channels;
  const std::int64_t out = layout.filters;
  if (op.result == Role::output)
    return GemmSetup{
        {pixels, out, in, {0, in}, {0, in, true}}, threads, 0, filter_owners(layout, threads, out)};
  if (op.result == Role::input)
    return GemmSetup{{pixels, in, out, {0, out}, {0, in}}, threads, 1, filter_owners(layout, threads, in)};
  if (in < 64 || out < 32 || pixels > 2048) return std::nullopt;
  return GemmSetup{{out, in, pixels, {0, out, true}, {0, in}}, threads, 1};
}

/// In a scan, a filter that stays the same is cut into panels once for all turns.
template <class T>
std::optional<NodeId> with_packed_filter(Lowering& out, const Node& node) {
  const auto& op = node.as<Contraction>();
  std::optional<GemmSetup> setup = as_gemm(op, threads_for(op.flops()));
  if (!setup || op.result == Role::filter || node.shape.rank() != 2 || Gemv<T>::suits(setup->problem))
    return std::nullopt;
  const int left = std::exchange(setup->left, 0);
  if (!out.is_invariant(node.inputs[1 - left])) return std::nullopt;
  setup->is_packed = true;
  const Gemm<T> gemm(*setup);
  const DType dtype = sum_type(op.precision);
  NodeId filter = rounded(out, node.inputs[1 - left], op.precision, dtype);
  if (setup->problem.right.transposed) filter = out.move_axis(filter, 0, 1);
  const std::int64_t panels = divide_up(setup->problem.columns, gemm.panel_pitch());
  filter = out.slice(filter, {.axis = 1}, panels * gemm.panel_pitch());
  filter = out.move_axis(out.reshape(filter, {setup->problem.depth, panels, gemm.panel_pitch()}), 1, 0);
  KernelConfig config = kernel_of(gemm).config;
  config.name += std::string(" ") + pass_name(op);
  config.flops = op.flops();
  const NodeId data = out.in_memory(rounded(out, node.inputs[left], op.precision, dtype));
  return out.cast(out.call(std::move(config), {data, out.in_memory(filter)}, dtype, node.shape), node.dtype);
}

Bf16Units units_for([[maybe_unused]] Precision precision) {
#ifdef __AVX512BW__
  if (precision == Precision::bf16) return bf16_units();
#endif
  return Bf16Units::none;
}

ContractionKernel matmul_kernel(const MatmulProblem& problem, double flops, DType dtype,
                                [[maybe_unused]] Bf16Units units) {
#ifdef __AVX512BW__
  if (units != Bf16Units::none) return kernel_of(pairs::Matmul({problem, threads_for(flops / 4)}, units));
#endif
  const GemmSetup setup{problem, threads_for(flops)};
  return dtype == DType::f64 ? matrix_kernel<double>(setup) : matrix_kernel<float>(setup);
}

/// On the units for bf16, if there are any and the rows fill half a strip.
std::optional<ContractionKernel> pair_kernel([[maybe_unused]] const Contraction& op) {
#ifdef __AVX512BW__
  const Bf16Units units = units_for(op.precision);
  if (units == Bf16Units::none || op.layout.groups > 1 || op.layout.rows() < 16) return std::nullopt;
  // The kernels for floats multiply no padding, and vectors of pairs are only twice as fast.
  if (!op.layout.pointwise() && pairs::useful_share(op) < (units == Bf16Units::avx512 ? 0.6 : 0.3))
    return std::nullopt;
  const std::int64_t threads = threads_for(op.flops() / 4);
  return op.result == Role::filter ? kernel_of(pairs::Wgrad(op, threads, units))
                                   : kernel_of(pairs::Conv(op, threads, units));
#endif
  return std::nullopt;
}

/// The plain mode sums directly.
template <class T>
ContractionKernel contraction_kernel(const Contraction& op, bool plain) {
  const std::int64_t threads = threads_for(op.flops());
  const bool is_wgrad = op.result == Role::filter;
  if (!plain && suits_winograd(op, threads))
    return is_wgrad ? kernel_of(WinogradWgrad<T>(op, threads)) : kernel_of(WinogradConv<T>(op, threads));
  if (!plain && suits_taps(op.layout)) return kernel_of(DepthwisePass<T>(op, threads));
  if (!plain && ThinConv<T>::suits(op)) return kernel_of(ThinConv<T>(op, threads));
  if (const std::optional<GemmSetup> gemm = as_gemm(op, threads)) {
    const bool rounds = !plain && op.precision == Precision::bf16 && Gemv<T>::suits(gemm->problem);
    return rounds ? kernel_of(Gemv<float, true>(*gemm)) : matrix_kernel<T>(*gemm);
  }
  return is_wgrad ? kernel_of(Wgrad<T>(op, threads)) : kernel_of(Conv<T>(op, threads));
}

}  // namespace

// Without units for them, halves are rounded and then multiplied as floats, which gives a tensor core's
// products.
NodeId lower_contraction(Lowering& out, const Node& node) {
  const auto& op = node.as<Contraction>();
  const bool plain = out.options.plain;
  const DType dtype = sum_type(op.precision);
  // The depthwise kernel needs a whole vector of channels, on any processor.
  if (!plain && suits_taps(op.layout) && op.layout.channels < 16)
    return lower_by_taps(out, node, dtype, true);
  const auto packed = dtype == DType::f64 ? with_packed_filter<double> : with_packed_filter<float>;
  if (const std::optional<NodeId> result = plain ? std::nullopt : packed(out, node)) return *result;
  if (const std::optional<ContractionKernel> kernel = plain ? std::nullopt : pair_kernel(op))
    return sum_splits(out, node, call_contraction(out, node, *kernel));
  ContractionKernel kernel =
      dtype == DType::f64 ? contraction_kernel<double>(op, plain) : contraction_kernel<float>(op, plain);
  kernel.operands = kernel.result = dtype;
  if (plain) kernel.config.epilogue.reset();
  return sum_splits(out, node, call_contraction(out, node, std::move(kernel)));
}

NodeId lower_matmul(Lowering& out, const Node& node) {
  if (const std::optional<NodeId> unrolled = unrolled_matmul(out, node)) return *unrolled;
  const Precision precision = node.as<Matmul>().precision;
  const DType dtype = sum_type(precision);
  // Smaller matrices would be mostly padding.
  const bool is_large = std::min({node.shape[-2], node.shape[-1], out.graph[node.inputs[0]].shape[-1]}) >= 24;
  const Bf16Units units = is_large && !out.options.plain ? units_for(precision) : Bf16Units::none;
  const auto [problem, tensors] = matmul_operands(out, node, units == Bf16Units::none ? dtype : DType::bf16);
  const double flops = out.graph.flops(node);
  KernelConfig config = matmul_kernel(problem, flops, dtype, units).config;
  config.name = "batched " + config.name;
  config.flops = flops;
  if (out.options.plain) config.epilogue.reset();
  if (config.epilogue) config.epilogue->column_axis = node.shape.rank() - 1;
  return out.cast(out.call(std::move(config), tensors, dtype, node.shape), node.dtype);
}

}  // namespace lamina::detail::cpu
