#include <lamina/data/augment.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

using detail::fail;

constexpr int vertical = -2;
constexpr int horizontal = -1;

/// The [height, width] that the chosen fields share.
Shape image_size(const char* name, const std::vector<Value>& fields, const std::vector<int>& chosen) {
  if (chosen.empty()) fail("{}: no field is chosen", name);
  Shape size;
  for (const int index : chosen) {
    if (index < 0 || index >= std::ssize(fields))
      fail("{}: the batch has {} field(s), so there is no field {}", name, fields.size(), index);
    if (std::ranges::count(chosen, index) > 1) fail("{}: field {} is chosen twice", name, index);
    const Shape shape = fields[index].shape();
    if (shape.rank() < 3) fail("{}: field {} is {}, not [samples, ..., height, width]", name, index, shape);
    const Shape own{shape[vertical], shape[horizontal]};
    if (size.rank() > 0 && own != size)
      fail("{}: the fields need the same height and width, but have {} and {}", name, size, own);
    size = own;
  }
  return size;
}

/// `table` [samples, size], shaped to broadcast along `axis` of `images`.
Value along(int axis, Value images, Value table) {
  Shape shape{table.shape()[0]};
  while (shape.rank() < images.shape().rank()) shape.push_back(1);
  shape[axis] = table.shape()[1];
  return reshape(table, shape);
}

/// Entry `i` of sample `s` along `axis` becomes entry `source[s, i]`, which must exist. Going axis by axis
/// keeps the tables of indices small.
Value rearrange(Value images, int axis, Value source) {
  return detail::take(images, images.shape().position(axis), along(axis, images, source));
}

Value zero_where(Value condition, Value images) {
  return where(condition, full({}, 0, images.dtype()), images);
}

/// One number for each channel, shaped to broadcast over `images`.
Value per_channel(const std::vector<double>& numbers, Value images) {
  const Shape shape = images.shape();
  if (numbers.size() != 1 && (shape.rank() < 2 || std::ssize(numbers) != shape[1]))
    fail("normalize: {} is not one number, or one for each channel of {}", numbers, shape);
  Value table = full({}, numbers[0], images.dtype());
  for (int channel = 1; channel < std::ssize(numbers); ++channel)
    table = where(detail::positions(shape, 1, DType::i32) == channel, numbers[channel], table);
  return table;
}

}  // namespace

Augmentation random_crop(int padding, const AugmentOptions& options) {
  constexpr int most = 1 << 20;
  if (padding < 0 || padding > most)
    fail("random_crop: the padding must be from 0 to {}, not {}", most, padding);
  return [=](std::vector<Value>& fields, SampleRandom& random) {
    const Shape size = image_size("random_crop", fields, options.fields);
    for (const int axis : {vertical, horizontal}) {
      const Value source = arange(size[axis]) + random.integers({1}, -padding, padding + 1);
      const Value nearest = minimum(maximum(source, 0), size[axis] - 1);
      const Value outside = source < 0 || source >= size[axis];
      for (const int index : options.fields) {
        Value& images = fields[index];
        images = zero_where(along(axis, images, outside), rearrange(images, axis, nearest));
      }
    }
  };
}

Augmentation random_flip(const AugmentOptions& options) {
  return [=](std::vector<Value>& fields, SampleRandom& random) {
    const std::int64_t width = image_size("random_flip", fields, options.fields)[horizontal];
    const Value source = where(random.uniform({1}) < 0.5, width - 1 - arange(width), arange(width));
    for (const int index : options.fields) fields[index] = rearrange(fields[index], horizontal, source);
  };
}

Augmentation cutout(int size, const AugmentOptions& options) {
  if (size < 0) fail("cutout: the size can't be negative, but is {}", size);
  return [=](std::vector<Value>& fields, SampleRandom& random) {
    const Shape image = image_size("cutout", fields, options.fields);
    if (size > std::min(image[vertical], image[horizontal]))
      fail("cutout: a square of {} doesn't fit in images of {}", size, image);
    const auto span = [&](int axis) {
      const Value offset =
          arange(image[axis]) - random.integers({1}, 0, static_cast<int>(image[axis] - size + 1));
      return offset >= 0 && offset < size;
    };
    const Value rows = span(vertical);
    const Value columns = span(horizontal);
    for (const int index : options.fields) {
      Value& images = fields[index];
      images = zero_where(along(vertical, images, rows) && along(horizontal, images, columns), images);
    }
  };
}

Value normalize(Value images, const std::vector<double>& mean, const std::vector<double>& deviation) {
  const auto finite = [](double number) { return std::isfinite(number); };
  if (!std::ranges::all_of(mean, finite)) fail("normalize: the mean must be finite, not {}", mean);
  if (!std::ranges::all_of(deviation, [&](double number) { return finite(number) && number > 0; }))
    fail("normalize: the deviation must be positive and finite, not {}", deviation);
  const Value reals = detail::widened(detail::as_real(images));
  const Value centred = reals - per_channel(mean, reals);
  return centred / per_channel(deviation, reals);
}

}  // namespace lamina
