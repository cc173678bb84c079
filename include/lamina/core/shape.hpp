#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <ranges>
#include <string>

#include <lamina/core/error.hpp>

namespace lamina {

class Shape;
/// "[1, 28, 28]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// The sizes of a tensor's axes, outermost first. The empty shape is a scalar's.
class Shape {
 public:
  static constexpr int max_rank = 8;
  static constexpr std::int64_t max_size = std::int64_t{1} << 48;

  constexpr Shape() = default;
  constexpr Shape(std::initializer_list<std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }

  /// The number of axes.
  constexpr int rank() const { return rank_; }
  /// The number of elements. Throws if an axis is negative or the product passes `max_size`.
  constexpr std::int64_t size() const {
    std::int64_t product = 1;
    for (const std::int64_t size : *this) {
      if (size < 0) throw Error("shape " + to_string(*this) + " has a negative size");
      if (size > 0 && product > max_size / size) throw Error("shape " + to_string(*this) + " is too large");
      product *= size;
    }
    return product;
  }

  /// The position of `axis`, which counts from the end when negative.
  constexpr int position(int axis) const {
    if (axis < -rank_ || axis >= rank_) {
      throw Error("shape " + to_string(*this) + " has no axis " + std::to_string(axis));
    }
    return axis < 0 ? axis + rank_ : axis;
  }
  /// The size of `axis`. Throws if there is none.
  constexpr std::int64_t operator[](int axis) const { return sizes_[position(axis)]; }
  constexpr std::int64_t& operator[](int axis) { return sizes_[position(axis)]; }
  constexpr const std::int64_t* begin() const { return sizes_.data(); }
  constexpr const std::int64_t* end() const { return sizes_.data() + rank_; }

  /// Adds an innermost axis.
  constexpr void push_back(std::int64_t size) {
    if (rank_ == max_rank) throw Error("a shape has at most 8 axes");
    sizes_[rank_++] = size;
  }
  /// This shape with a new axis at `position`: `sample.inserted(0, batch)`.
  constexpr Shape inserted(int position, std::int64_t size) const {
    Shape result = *this;
    result.push_back(size);
    position = result.position(position);
    for (int axis = rank_; axis > position; --axis) result[axis] = result[axis - 1];
    result[position] = size;
    return result;
  }
  /// This shape without `axis`: `batch.erased(0)` is one sample's.
  constexpr Shape erased(int axis) const {
    Shape result;
    axis = position(axis);
    for (int kept = 0; kept < rank_; ++kept) {
      if (kept != axis) result.push_back(sizes_[kept]);
    }
    return result;
  }

  friend constexpr bool operator==(const Shape&, const Shape&) = default;

 private:
  std::array<std::int64_t, max_rank> sizes_{};
  int rank_ = 0;
};

}  // namespace lamina

/// As a range a shape has `rank()` items, so the standard library must not ask its `size()`.
template <>
inline constexpr bool std::ranges::disable_sized_range<lamina::Shape> = true;
