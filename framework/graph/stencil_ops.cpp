#include "framework/graph/stencil_ops.hpp"

#include <lamina/graph/ops.hpp>

#include "framework/graph/element_work.hpp"

namespace lamina::detail {

Value perturb(Value points, Value probes, Value taps) {
  const CustomOp op = element_op("perturb", []<class T>(const OpCall& call, T) {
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
  const CustomOp op = element_op("combine", [formula]<class T>(const OpCall& call, T) {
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
