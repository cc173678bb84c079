#include <lamina/data/augment.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include <lamina/graph/grid_sample.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/check_range.hpp"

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

/// `reals` in the type of `images`.
Value like(Value images, Value reals) {
  return cast(is_real(images.dtype()) ? reals : round(reals), images.dtype());
}

/// A number [samples, 1, 1] from `low` to `high`.
Value drawn_between(SampleRandom& random, double low, double high) {
  return low + (high - low) * random.uniform({1, 1});
}

/// Each pixel takes what lies at its place from the centre, turned by `angle` and divided by `zoom`.
void resample(const char* name, std::vector<Value>& fields, const AugmentOptions& options, Value angle,
              Value zoom) {
  const Shape size = image_size(name, fields, options.fields);
  const auto from_centre = [&](int axis) {
    return (2 * arange(size[axis], DType::f32) + 1 - size[axis]) / zoom;
  };
  const Value x = from_centre(horizontal), y = transpose(from_centre(vertical), 1, 2);
  const Value grid = stack({(cos(angle) * x - sin(angle) * y) / size[horizontal],
                            (sin(angle) * x + cos(angle) * y) / size[vertical]},
                           3);
  for (const int index : options.fields) {
    Value& images = fields[index];
    const GridSampleOptions sampling{
        index > 0 && !is_real(images.dtype()) ? Interpolation::nearest : Interpolation::linear,
        options.reflect ? GridPadding::reflection : GridPadding::zeros};
    const Value planes = reshape(images, {images.shape()[0], -1, size[vertical], size[horizontal]});
    images = like(images, reshape(grid_sample(planes, grid, sampling), images.shape()));
  }
}

Value grey_of(Value images) {
  return images.shape()[1] == 1 ? images : sum(images * per_channel({0.299, 0.587, 0.114}, images), 1, true);
}

/// In HSV, by so many sixths of a circle.
Value with_hue_turned(Value images, Value sixths) {
  const std::vector<Value> rgb = split(images, 1, 1);
  const Value top = amax(images, 1, true), chroma = top - amin(images, 1, true);
  const Value unit = where(chroma > 0, chroma, 1);
  const Value hue = where(top == rgb[0], (rgb[1] - rgb[2]) / unit,
                          where(top == rgb[1], 2 + (rgb[2] - rgb[0]) / unit, 4 + (rgb[0] - rgb[1]) / unit));
  const Value phase = (per_channel({5, 3, 1}, images) + hue + sixths) % 6;
  return top - chroma * clamp(minimum(phase, 4 - phase), 0, 1);
}

}  // namespace

Augmentation random_crop(int padding, const AugmentOptions& options) {
  constexpr int most = 1 << 20;
  if (padding < 0 || padding > most)
    fail("random_crop: the padding must be from 0 to {}, not {}", most, padding);
  return [=](std::vector<Value>& fields, SampleRandom& random) {
    const Shape size = image_size("random_crop", fields, options.fields);
    for (const int axis : {vertical, horizontal}) {
      Value source = arange(size[axis]) + random.integers({1}, -padding, padding + 1);
      if (options.reflect && padding >= size[axis])
        fail("random_crop: images of {} can't be reflected by {}", size, padding);
      if (options.reflect) source = size[axis] - 1 - abs(size[axis] - 1 - abs(source));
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

Augmentation random_rotation(double degrees, const AugmentOptions& options) {
  detail::check_range("random_rotation: the degrees", degrees);
  const double most = degrees * std::numbers::pi / 180;
  return [=](std::vector<Value>& fields, SampleRandom& random) {
    resample("random_rotation", fields, options, drawn_between(random, -most, most), full({1, 1, 1}, 1));
  };
}

Augmentation random_scale(double low, double high, const AugmentOptions& options) {
  if (!(low > 0 && low <= high && std::isfinite(high)))
    fail("random_scale: the factors must be positive and in order, but are {} and {}", low, high);
  return [=](std::vector<Value>& fields, SampleRandom& random) {
    resample("random_scale", fields, options, 0.0, drawn_between(random, low, high));
  };
}

Augmentation color_jitter(const JitterOptions& jitter, const AugmentOptions& options) {
  for (const double amount : {jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue})
    detail::check_range("color_jitter: each amount", amount);
  return [=](std::vector<Value>& fields, SampleRandom& random) {
    image_size("color_jitter", fields, options.fields);
    const auto factor = [&](double x) {
      return unsqueeze(drawn_between(random, std::max(0.0, 1 - x), 1 + x), 1);
    };
    const Value brightness = factor(jitter.brightness), contrast = factor(jitter.contrast),
                saturation = factor(jitter.saturation);
    const Value sixths = unsqueeze(drawn_between(random, -6 * jitter.hue, 6 * jitter.hue), 1);
    for (const int index : options.fields) {
      Value& images = fields[index];
      if (images.shape().rank() != 4 || (images.shape()[1] != 1 && images.shape()[1] != 3))
        fail("color_jitter: field {} is {}, not [samples, 1 or 3, height, width]", index, images.shape());
      Value x = detail::widened(detail::as_real(images));
      const auto move_from = [&](Value base, Value by) {
        x = base + (x - base) * by;
        if (images.dtype() == DType::u8) x = clamp(x, 0, 255);
      };
      if (jitter.brightness > 0) move_from(0, brightness);
      if (jitter.contrast > 0) move_from(mean(grey_of(x), {2, 3}, true), contrast);
      if (jitter.saturation > 0) move_from(grey_of(x), saturation);
      if (jitter.hue > 0 && x.shape()[1] == 3) x = with_hue_turned(x, sixths);
      images = like(images, x);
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
