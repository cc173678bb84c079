#include <lamina/graph/initializers.hpp>

#include <cmath>
#include <numbers>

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

}  // namespace

Initializer constant(double value) {
  return [=](const Shape& shape, std::uint64_t) { return Tensor::full(shape, value, DType::f64); };
}
Initializer zeros() { return constant(0); }
Initializer ones() { return constant(1); }

Initializer uniform(double low, double high) {
  return drawn([=](std::int64_t key, std::int64_t i) { return low + (high - low) * fn::uniform(key, i); });
}

Initializer normal(double mean, double deviation) {
  return drawn([=](std::int64_t key, std::int64_t i) {
    const double radius = std::sqrt(-2 * std::log(1.0 - fn::uniform(key, 2 * i)));
    return mean + deviation * radius * std::cos(2 * std::numbers::pi * fn::uniform(key, 2 * i + 1));
  });
}

Initializer glorot_uniform() {
  return [](const Shape& shape, std::uint64_t seed) {
    const double bound =
        std::sqrt(6.0 / static_cast<double>(shape.erased(0).size() + shape.erased(1).size()));
    return uniform(-bound, bound)(shape, seed);
  };
}

}  // namespace lamina
