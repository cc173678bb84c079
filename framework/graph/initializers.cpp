#include <lamina/graph/initializers.hpp>

#include "framework/graph/functions.hpp"

namespace lamina {

Initializer constant(double value) {
  return [=](const Shape& shape, std::uint64_t) { return Tensor::full(shape, value, DType::f64); };
}
Initializer zeros() { return constant(0); }
Initializer ones() { return constant(1); }

Initializer uniform(double low, double high) {
  return [=](const Shape& shape, std::uint64_t seed) {
    Tensor tensor = Tensor::empty(shape, DType::f64);
    double* values = tensor.buffer<double>().data();
    const std::int64_t size = shape.size();
    for (std::int64_t i = 0; i < size; ++i)
      values[i] = low + (high - low) * fn::uniform(static_cast<std::int64_t>(seed), i);
    return tensor;
  };
}

}  // namespace lamina
