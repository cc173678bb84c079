#include "data/standardiser.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "data/parallel.hpp"

namespace lamina::detail {
namespace {

using Histogram = std::array<std::int64_t, 256>;
using Levels = std::array<float, 256>;

Histogram count_levels(const Tensor& pixels, std::int64_t channel) {
  const Shape& shape = pixels.shape();
  const std::int64_t area = shape[2] * shape[3];
  const std::uint8_t* levels = pixels.buffer<std::uint8_t>().data();
  Histogram total{};
  std::mutex mutex;
  for_ranges(shape[0], [&](std::int64_t first, std::int64_t last) {
    // Neighbours are often equal: with a single histogram, each increment would wait for the one before.
    constexpr int lanes = 8;
    std::array<Histogram, lanes> counts{};
    for (std::int64_t image = first; image < last; ++image) {
      const std::uint8_t* plane = levels + (image * shape[1] + channel) * area;
      for (std::int64_t i = 0; i < area; ++i) ++counts[i % lanes][plane[i]];
    }
    const std::scoped_lock lock(mutex);
    for (const Histogram& lane : counts) std::ranges::transform(total, lane, total.begin(), std::plus());
  });
  return total;
}

/// What each level becomes. The deviation is the unbiased one, as `torch.std` gives.
Levels standardised_levels(const Histogram& counts) {
  double count = 0;
  double sum = 0;
  for (int level = 0; level < 256; ++level) {
    count += counts[level];
    sum += counts[level] * level;
  }
  const double mean = sum / count;
  double squares = 0;
  for (int level = 0; level < 256; ++level) squares += counts[level] * (level - mean) * (level - mean);
  const double deviation = squares > 0 ? std::sqrt(squares / (count - 1)) : 1;
  Levels table{};
  for (int level = 0; level < 256; ++level) table[level] = static_cast<float>((level - mean) / deviation);
  return table;
}

}  // namespace

Standardiser::Standardiser(const LabelledImages& train) {
  for (std::int64_t channel = 0; channel < train.pixels.shape()[1]; ++channel)
    tables_.push_back(standardised_levels(count_levels(train.pixels, channel)));
}

Dataset Standardiser::operator()(const LabelledImages& images) const {
  const Shape& shape = images.pixels.shape();
  const std::int64_t area = shape[2] * shape[3];
  const Tensor reals = Tensor::empty(shape, DType::f32);
  const std::uint8_t* from = images.pixels.buffer<std::uint8_t>().data();
  float* to = reals.buffer<float>().data();
  for_ranges(shape[0] * shape[1], [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t plane = first; plane < last; ++plane) {
      const Levels& table = tables_[plane % shape[1]];
      std::transform(from + plane * area, from + (plane + 1) * area, to + plane * area,
                     [&](std::uint8_t level) { return table[level]; });
    }
  });
  return Dataset(reals, images.labels);
}

}  // namespace lamina::detail
