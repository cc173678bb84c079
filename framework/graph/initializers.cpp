#include <lamina/graph/initializers.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "framework/core/fail.hpp"
#include "framework/graph/functions.hpp"

namespace lamina {
namespace {

template <class Draw>
Initializer drawn(Draw draw) {
  return [=](const Shape& shape, std::uint64_t seed) {
    Tensor tensor = Tensor::empty(shape, DType::f64);
    double* values = tensor.buffer<double>().data();
    const std::int64_t size = shape.size();
    for (std::int64_t i = 0; i < size; ++i) values[i] = draw(static_cast<std::int64_t>(seed), i);
    return tensor;
  };
}

/// Draws around 0 with a given variance.
using Centred = Initializer (*)(double variance);
Initializer centred_uniform(double variance) {
  return uniform(-std::sqrt(3 * variance), std::sqrt(3 * variance));
}
Initializer centred_normal(double variance) { return normal(0, std::sqrt(variance)); }

/// The variance is `scale` over a mean of the two fans, in which the fan out has the weight `outward`.
Initializer by_fans(Centred centred, double scale, double outward) {
  return [=](const Shape& shape, std::uint64_t seed) {
    if (shape.rank() < 2)
      detail::fail("He and Glorot initializers need two axes or more, but got a parameter {}", shape);
    const auto fan_in = static_cast<double>(shape.erased(0).size());
    const auto fan_out = static_cast<double>(shape.erased(1).size());
    return centred(scale / std::lerp(fan_in, fan_out, outward))(shape, seed);
  };
}

Initializer he(Centred centred, const HeOptions& options) {
  return by_fans(centred, 2 / (1 + options.slope * options.slope), options.fan_out ? 1 : 0);
}

/// Gram-Schmidt, which gives what a QR decomposition with a positive diagonal does. A second pass removes
/// what rounding left.
void orthonormalise(std::span<double> rows, std::int64_t length) {
  for (auto row = rows.begin(); row != rows.end(); row += length) {
    for (int pass = 0; pass < 2; ++pass) {
      for (auto earlier = rows.begin(); earlier != row; earlier += length) {
        const double share = std::transform_reduce(row, row + length, earlier, 0.0);
        std::transform(row, row + length, earlier, row, [=](double x, double y) { return x - share * y; });
      }
    }
    const double norm = std::sqrt(std::transform_reduce(row, row + length, row, 0.0));
    std::transform(row, row + length, row, [=](double x) { return x / norm; });
  }
}

}  // namespace

Initializer constant(double value) {
  return [=](const Shape& shape, std::uint64_t) { return Tensor::full(shape, value, DType::f64); };
}
Initializer zeros() { return constant(0); }
Initializer ones() { return constant(1); }

Initializer uniform(double low, double high) {
  if (!std::isfinite(high - low) || low > high)
    detail::fail("uniform: the bounds must be finite and in order, but are {} and {}", low, high);
  return drawn([=](std::int64_t key, std::int64_t i) { return low + (high - low) * fn::uniform(key, i); });
}

Initializer normal(double mean, double deviation) {
  if (!std::isfinite(mean + deviation) || deviation < 0)
    detail::fail("normal: can't have a mean of {} and a deviation of {}", mean, deviation);
  return drawn([=](std::int64_t key, std::int64_t i) {
    const double radius = std::sqrt(-2 * std::log(1.0 - fn::uniform(key, 2 * i)));
    return mean + deviation * radius * std::cos(2 * std::numbers::pi * fn::uniform(key, 2 * i + 1));
  });
}

Initializer he_uniform(const HeOptions& options) { return he(centred_uniform, options); }
Initializer he_normal(const HeOptions& options) { return he(centred_normal, options); }
Initializer glorot_uniform(double gain) { return by_fans(centred_uniform, gain * gain, 0.5); }
Initializer glorot_normal(double gain) { return by_fans(centred_normal, gain * gain, 0.5); }

Initializer orthogonal(double gain) {
  return [=](const Shape& shape, std::uint64_t seed) {
    if (shape.rank() < 2) detail::fail("orthogonal: needs two axes or more, but got a parameter {}", shape);
    const std::int64_t rows = shape[0], columns = shape.erased(0).size();
    std::vector<double> basis = normal()(shape, seed).to_vector<double>();
    orthonormalise(basis, std::max(rows, columns));
    std::vector<double> values(basis.size());
    for (std::int64_t at = 0; at < shape.size(); ++at)
      values[at] = gain * basis[rows <= columns ? at : at % columns * rows + at / columns];
    return Tensor(shape, values);
  };
}

Initializer dirac(int groups) {
  return [=](const Shape& shape, std::uint64_t) {
    if (shape.rank() < 3 || groups < 1 || shape[0] % groups != 0)
      detail::fail("dirac: needs a filter with {} group(s), but got a parameter {}", groups, shape);
    std::int64_t centre = 0;
    for (int axis = 2; axis < shape.rank(); ++axis) centre = centre * shape[axis] + shape[axis] / 2;
    std::vector<double> values(shape.size());
    for (std::int64_t filter = 0; filter < shape[0]; ++filter) {
      if (const std::int64_t channel = filter % (shape[0] / groups); channel < shape[1])
        values[(filter * shape[1] + channel) * shape.erased(0).erased(0).size() + centre] = 1;
    }
    return Tensor(shape, values);
  };
}

}  // namespace lamina
