#pragma once

// A second implementation of the ops, which shares nothing with the planner. A tensor is a list of scalars on
// a tape, every op visits its elements one by one, and gradients are taken scalar by scalar.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <functional>
#include <numeric>
#include <vector>

#include "tests/support.hpp"

namespace lamina::test::naive {

/// A constant, or the sum or the product of two earlier scalars.
struct Cell {
  double value;
  const Cell* a = nullptr;
  const Cell* b = nullptr;
  bool multiplies = false;
  std::size_t place = 0;
};
using Scalar = const Cell*;
using Point = std::vector<std::int64_t>;

struct Array {
  Shape shape;
  std::vector<Scalar> elements;

  std::size_t offset(const Point& at) const {
    std::int64_t sum = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) sum = sum * shape[axis] + at[axis];
    return sum;
  }
  Scalar operator[](const Point& at) const { return elements.at(offset(at)); }
  Tensor tensor(DType dtype = DType::f64) const {
    std::vector<double> values;
    values.reserve(elements.size());
    for (const Scalar element : elements) values.push_back(element->value);
    return tensor_of(shape, values, dtype);
  }
};

/// Calls `element` at every point, in row-major order.
inline Array tabulate(const Shape& shape, const std::function<Scalar(Point)>& element) {
  Array result{shape, {}};
  Point at(shape.rank());
  for (std::int64_t left = shape.size(); left > 0; --left) {
    result.elements.push_back(element(at));
    for (int axis = shape.rank() - 1; axis >= 0 && ++at[axis] == shape[axis]; --axis) at[axis] = 0;
  }
  return result;
}

inline Point with(Point at, int axis, std::int64_t position) { return at[axis] = position, at; }
inline Shape with(Shape shape, int axis, std::int64_t size) { return shape[axis] = size, shape; }
inline std::int64_t index_in(const Array& indices, const Point& at) {
  return std::llround(indices[at]->value);
}

inline Array permute(const Array& x, const std::vector<int>& order) {
  Shape shape;
  for (const int axis : order) shape.push_back(x.shape[axis]);
  return tabulate(shape, [&](const Point& at) {
    Point source(at.size());
    for (std::size_t axis = 0; axis < at.size(); ++axis) source[order[axis]] = at[axis];
    return x[source];
  });
}

/// `x` has the rank of `shape`.
inline Array broadcast_to(const Array& x, const Shape& shape) {
  return tabulate(shape, [&](Point at) {
    for (int axis = 0; axis < shape.rank(); ++axis) at[axis] %= x.shape[axis];
    return x[at];
  });
}

/// `count` entries along `axis`, from `first` on and `step` apart. Those outside are `fill`.
inline Array window(const Array& x, int axis, std::int64_t first, std::int64_t count, std::int64_t step,
                    Scalar fill) {
  return tabulate(with(x.shape, axis, count), [&](const Point& at) {
    const std::int64_t source = first + at[axis] * step;
    return source >= 0 && source < x.shape[axis] ? x[with(at, axis, source)] : fill;
  });
}

inline Array cat(const std::vector<Array>& parts, int axis) {
  std::int64_t length = 0;
  for (const Array& part : parts) length += part.shape[axis];
  return tabulate(with(parts[0].shape, axis, length), [&](Point at) {
    const Array* part = parts.data();
    while (at[axis] >= part->shape[axis]) at[axis] -= part++->shape[axis];
    return (*part)[at];
  });
}

inline Array gather(const Array& x, int axis, const Array& indices) {
  return tabulate(indices.shape, [&](const Point& at) { return x[with(at, axis, index_in(indices, at))]; });
}

using Combine = std::function<Scalar(Scalar, Scalar)>;

inline Array scatter(Array x, int axis, const Array& indices, const Array& source, const Combine& combine) {
  tabulate(indices.shape, [&](const Point& at) {
    Scalar& target = x.elements.at(x.offset(with(at, axis, index_in(indices, at))));
    return target = combine(target, source[at]);
  });
  return x;
}

inline Array reduce(const Array& x, int axis, const Combine& combine) {
  return tabulate(with(x.shape, axis, 1), [&](const Point& at) {
    Scalar total = x[at];
    for (std::int64_t i = 1; i < x.shape[axis]; ++i) total = combine(total, x[with(at, axis, i)]);
    return total;
  });
}

inline Array top(const Array& x, std::int64_t count, int axis, bool largest) {
  return tabulate(with(x.shape, axis, count), [&](const Point& at) {
    std::vector<Scalar> line(x.shape[axis]);
    for (std::size_t i = 0; i < line.size(); ++i) line[i] = x[with(at, axis, static_cast<std::int64_t>(i))];
    std::ranges::stable_sort(line, {}, [&](Scalar element) { return (largest ? -1 : 1) * element->value; });
    return line[at[axis]];
  });
}

class Tape {
 public:
  Scalar constant(double value) { return push({value}); }
  Scalar add(Scalar a, Scalar b) { return push({a->value + b->value, a, b}); }
  Scalar multiply(Scalar a, Scalar b) { return push({a->value * b->value, a, b, true}); }
  Combine adding() {
    return [this](Scalar a, Scalar b) { return add(a, b); };
  }
  /// The largest magnitude since the last call.
  double take_peak() { return std::exchange(peak_, 0); }

  Array detach(Array x) {
    for (Scalar& element : x.elements) element = constant(element->value);
    return x;
  }

  /// Both have the same batch axes.
  Array matmul(const Array& a, const Array& b) {
    const int last = a.shape.rank() - 1;
    return tabulate(with(a.shape, last, b.shape[last]), [&](const Point& at) {
      Scalar total = constant(0);
      for (std::int64_t k = 0; k < a.shape[last]; ++k)
        total = add(total, multiply(a[with(at, last, k)], b[with(at, last - 1, k)]));
      return total;
    });
  }

  /// Of the sum of `y`. It is on the tape too, so it has a gradient of its own.
  Array gradient(const Array& y, Array x) {
    std::vector<Scalar> slopes(cells_.size());
    const auto pass = [&](Scalar to, Scalar slope) {
      slopes[to->place] = slopes[to->place] != nullptr ? add(slopes[to->place], slope) : slope;
    };
    for (const Scalar element : y.elements) pass(element, constant(1));
    for (std::size_t at = slopes.size(); at-- > 0;) {
      const Cell& cell = cells_[at];
      if (slopes[at] == nullptr || cell.a == nullptr) continue;
      pass(cell.a, cell.multiplies ? multiply(slopes[at], cell.b) : slopes[at]);
      pass(cell.b, cell.multiplies ? multiply(slopes[at], cell.a) : slopes[at]);
    }
    for (Scalar& element : x.elements)
      element = slopes[element->place] != nullptr ? slopes[element->place] : constant(0);
    return x;
  }

 private:
  Scalar push(Cell cell) {
    cell.place = cells_.size();
    peak_ = std::max(peak_, std::abs(cell.value));
    return &cells_.emplace_back(cell);
  }

  std::deque<Cell> cells_;
  double peak_ = 0;
};

}  // namespace lamina::test::naive
