#include <lamina/training/finite_difference.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#include <lamina/plan/step.hpp>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/graph/stencil_ops.hpp"

namespace lamina {
namespace {

using detail::fail;
using detail::Formula;

/// The perturbed points of one replay hold no more elements than this, unless one coordinate's do.
constexpr std::int64_t replay_elements = 1 << 20;

Formula formula_of(Stencil stencil) {
  switch (stencil) {
    case Stencil::forward: return Formula::forward;
    case Stencil::central: return Formula::central;
    case Stencil::five_point: return Formula::five_point;
  }
  fail("finite_difference: there is no stencil {}", static_cast<int>(stencil));
}

double step_of(const DifferenceOptions& options, DType dtype) {
  const double epsilon =
      dtype == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  // Truncation grows as the step to the stencil's order, and rounding as its inverse. Here they meet.
  const int order = detail::tap_count(formula_of(options.stencil));
  const double step = options.step.value_or(std::pow(epsilon, 1.0 / (order + 1)));
  const bool valid = step >= epsilon && step <= 1;
  if (!valid)
    fail("finite_difference: the step for {} must be from {:.2g} to 1, not {}", dtype, epsilon, step);
  return step;
}

void check_points(const Tensor& points, const DifferenceOptions& options) {
  if (points.dtype() != DType::f32 && points.dtype() != DType::f64) {
    fail("finite_difference: the points must be f32 or f64, not {}", points.dtype());
  }
  if (points.shape().rank() == 0 || points.shape().size() == 0) {
    fail("finite_difference: needs a batch of points with coordinates, but got {}", points.shape());
  }
  if (options.values && options.values->shape().size() != points.shape()[0]) {
    fail("finite_difference: points {} need one known value each, but got {}", points.shape(),
         options.values->shape());
  }
}

/// One value for each of `points`, in their type.
Value values_at(const std::function<Value(Value)>& function, Value points) {
  const Value values = function(points);
  detail::discard_assignments();
  if (values.shape().size() != points.shape()[0]) {
    fail("finite_difference: the function must give one value for each of the points {}, but gave {}",
         points.shape(), values.shape());
  }
  if (detail::promoted(values.dtype(), points.dtype()) != values.dtype()) {
    fail("finite_difference: the function gives {}, too coarse for steps in {}; convert the points",
         values.dtype(), points.dtype());
  }
  return reshape(cast(values, points.dtype()), {-1});
}

/// A probe along each of `coordinates`.
Value probes_along(Value coordinates, double step) {
  const Value begin = reshape(cast(coordinates, DType::f64), {-1, 1});
  return cat({begin, begin + 1, full(begin.shape(), step, DType::f64), full(begin.shape(), 0, DType::f64)},
             1);
}

}  // namespace

Tensor finite_difference(const std::function<Value(Value)>& function, const Tensor& points,
                         const DifferenceOptions& options) {
  if (!function) fail("finite_difference: the function is empty");
  check_points(points, options);
  const Formula formula = formula_of(options.stencil);
  const double step = step_of(options, points.dtype());
  const std::int64_t count = points.shape()[0];
  const std::int64_t size = points.shape().size() / count;
  const int taps = detail::tap_count(formula);
  const std::int64_t chunk = std::clamp<std::int64_t>(replay_elements / (taps * count * size), 1, size);
  const StepOptions placement{.device = options.device, .distributed = false};

  const Variable x(points);
  Tensor known = Tensor::full({count}, 0, points.dtype());
  if (formula == Formula::forward) {
    known = options.values ? options.values->reshape({count}).to(points.dtype()).to(Device::cpu())
                           : Step([&] { return values_at(function, x); }, placement)();
  }
  const Variable centres(known);
  const Variable result(Tensor::full({count, size}, 0, points.dtype()));
  const Variable cursor(Tensor::full({}, 0, DType::i64));

  const auto differentiate_chunk = [&] {
    // The last chunk overlaps the one before it rather than run past the end.
    const Value first = minimum(cursor, size - chunk);
    const Value probes = probes_along(first + arange(chunk, DType::i64), step);
    const Value flat = reshape(x, {count, size});
    const Value moved = detail::perturb(flat, probes, arange(taps));
    const Value values = values_at(function, reshape(moved, points.shape().erased(0).inserted(0, -1)));
    const Value slopes = detail::combine(formula, flat, probes, values, centres);

    const Value column = arange(size, DType::i64) - first;
    const Value placed = detail::take(slopes, 1, minimum(maximum(column, 0), chunk - 1));
    result.assign(where(column >= 0 && column < chunk, placed, result));
    cursor.assign(cursor + chunk);
  };
  Step(differentiate_chunk, placement).repeat(detail::divide_up(size, chunk));
  return result.tensor().reshape(points.shape());
}

}  // namespace lamina
