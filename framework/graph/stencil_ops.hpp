#pragma once

// The two ops of finite differences. Points are [count, coordinates] in f32 or f64, and probes are
// [count, Probe::columns] in f64.

#include <variant>

#include <lamina/core/stream.hpp>
#include <lamina/graph/value.hpp>

#include "framework/graph/stencils.hpp"

namespace lamina::detail {

/// Each has a `name`, `size()` elements, and `write(at)` for one of them.
using StencilKernel = std::variant<Perturb<float>, Perturb<double>, Combine<float>, Combine<double>>;
/// Queues it on the stream's device. Defined where the backends are named.
void run_stencil(const StencilKernel& kernel, const Stream& stream);

/// Every point at each of `taps` along every probe: [probes, taps, points, coordinates].
Value perturb(Value points, Value probes, Value taps);
/// The slopes [points, probes], from a function's `values` at all taps of `formula` in that order, and its
/// values `centres` at the points.
Value combine(Formula formula, Value points, Value probes, Value values, Value centres);

}  // namespace lamina::detail
