#include "framework/graph/stencil_ops.hpp"

#include <lamina/graph/custom_op.hpp>
#include <lamina/graph/ops.hpp>

namespace lamina::detail {
namespace {

/// An op that runs what `describe(call, T{})` gives, where `T` is the output's type.
template <class Describe>
CustomOp stencil_op(const char* name, Describe describe) {
  const auto kernel = [describe](const OpCall& call) {
    const bool is_double = call.output_dtype() == DType::f64;
    run_stencil(is_double ? StencilKernel(describe(call, 0.0)) : StencilKernel(describe(call, 0.0F)),
                call.stream());
  };
  return {.name = name, .cpu = kernel, .cuda = kernel};
}

}  // namespace

Value perturb(Value points, Value probes, Value taps) {
  const CustomOp op = stencil_op("perturb", []<class T>(const OpCall& call, T) {
    return Perturb<T>{.point_count = call.input_shape(0)[0],
                      .coordinates = call.input_shape(0)[1],
                      .probe_count = call.input_shape(1)[0],
                      .taps_each = call.input_shape(2)[0],
                      .points = call.input<T>(0).data(),
                      .probes = call.input<double>(1).data(),
                      .taps = call.input<std::int32_t>(2).data(),
                      .result = call.output<T>().data()};
  });
  const Shape shape{probes.shape()[0], taps.shape()[0], points.shape()[0], points.shape()[1]};
  return op({points, probes, cast(taps, DType::i32)}, shape, points.dtype());
}

Value combine(Formula formula, Value points, Value probes, Value values, Value centres) {
  const CustomOp op = stencil_op("combine", [formula]<class T>(const OpCall& call, T) {
    return Combine<T>{.point_count = call.input_shape(0)[0],
                      .coordinates = call.input_shape(0)[1],
                      .probe_count = call.input_shape(1)[0],
                      .formula = formula,
                      .points = call.input<T>(0).data(),
                      .probes = call.input<double>(1).data(),
                      .values = call.input<T>(2).data(),
                      .centres = call.input<T>(3).data(),
                      .result = call.output<T>().data()};
  });
  return op({points, probes, values, centres}, {points.shape()[0], probes.shape()[0]}, points.dtype());
}

}  // namespace lamina::detail
