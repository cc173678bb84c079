#include <lamina/data/mnist.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <future>
#include <mutex>
#include <thread>

#include "framework/core/fail.hpp"

namespace lamina {
namespace {

namespace fs = std::filesystem;
using detail::fail;

constexpr std::int64_t side = 28;
constexpr int classes = 10;

using Histogram = std::array<std::int64_t, 256>;
using Table = std::array<float, 256>;

struct Split {
  Tensor pixels;
  Tensor labels;
};

fs::path find_file(const fs::path& folder, std::string_view split, std::string_view kind, int rank) {
  std::vector<std::string> tried;
  for (const char* suffix : {"", ".gz"}) {
    for (const char separator : {'-', '.'}) {
      tried.push_back(fmt::format("{}-{}{}idx{}-ubyte{}", split, kind, separator, rank, suffix));
      std::error_code missing;
      if (fs::is_regular_file(folder / tried.back(), missing)) return folder / tried.back();
    }
  }
  fail("{}: found none of {}", folder.string(), fmt::join(tried, ", "));
}

Tensor read_pixels(const fs::path& path) {
  Tensor pixels = read_idx(path);
  const Shape& shape = pixels.shape();
  if (pixels.dtype() != DType::u8 || shape.rank() != 3 || shape.erased(0) != Shape{side, side}) {
    fail("{}: expected u8 images [n, 28, 28], but it holds {} {}", path.string(), pixels.dtype(), shape);
  }
  if (shape[0] == 0) fail("{}: it holds no images", path.string());
  return pixels;
}

Tensor read_labels(const fs::path& path) {
  const Tensor stored = read_idx(path);
  if (is_real(stored.dtype()) || stored.shape().rank() != 1) {
    fail("{}: expected integer labels [n], but it holds {} {}", path.string(), stored.dtype(),
         stored.shape());
  }
  Tensor labels = stored.to(DType::i32);
  const Buffer<int>& values = labels.buffer<int>();
  for (std::size_t sample = 0; sample < values.size(); ++sample) {
    const int label = values.data()[sample];
    if (label < 0 || label >= classes) {
      fail("{}: label {} of sample {} is out of range: it must be from 0 to {}", path.string(), label, sample,
           classes - 1);
    }
  }
  return labels;
}

/// Finds the files at once, and reads them on another thread.
std::future<Split> start_reading(const fs::path& folder, std::string_view split) {
  const fs::path images = find_file(folder, split, "images", 3);
  const fs::path labels = find_file(folder, split, "labels", 1);
  return std::async(std::launch::async, [images, labels] {
    Split read{read_pixels(images), read_labels(labels)};
    if (read.pixels.shape()[0] != read.labels.shape()[0]) {
      fail("{} holds {} images, but {} holds {} labels", images.string(), read.pixels.shape()[0],
           labels.string(), read.labels.shape()[0]);
    }
    return read;
  });
}

/// Calls `work(first, last)` side by side for ranges of whole images that cover all of `pixels`.
void for_image_ranges(const Tensor& pixels, const std::function<void(std::int64_t, std::int64_t)>& work) {
  const std::int64_t parts = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
  const auto boundary = [&](std::int64_t part) { return pixels.shape()[0] * part / parts * side * side; };
  std::vector<std::jthread> threads(parts);
  for (int part = 0; part < parts; ++part)
    threads[part] = std::jthread(work, boundary(part), boundary(part + 1));
}

Histogram count_levels(const Tensor& pixels) {
  const std::uint8_t* levels = pixels.buffer<std::uint8_t>().data();
  Histogram total{};
  std::mutex mutex;
  for_image_ranges(pixels, [&](std::int64_t first, std::int64_t last) {
    // Most pixels are black: with a single histogram, each increment would wait for the one before.
    constexpr int lanes = 8;
    static_assert(side * side % lanes == 0);
    std::array<Histogram, lanes> counts{};
    for (std::int64_t i = first; i < last; i += lanes) {
      for (int lane = 0; lane < lanes; ++lane) ++counts[lane][levels[i + lane]];
    }
    const std::scoped_lock lock(mutex);
    for (const Histogram& lane : counts) std::ranges::transform(total, lane, total.begin(), std::plus());
  });
  return total;
}

/// What each grey level becomes. The deviation is the unbiased one, as `torch.std` gives.
Table standardised_levels(const Histogram& counts) {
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
  Table table{};
  for (int level = 0; level < 256; ++level) table[level] = static_cast<float>((level - mean) / deviation);
  return table;
}

Dataset standardise(const Split& split, const Table& table) {
  const Tensor images = Tensor::empty(split.pixels.shape().inserted(1, 1), DType::f32);
  const std::uint8_t* from = split.pixels.buffer<std::uint8_t>().data();
  float* to = images.buffer<float>().data();
  for_image_ranges(split.pixels, [&](std::int64_t first, std::int64_t last) {
    std::transform(from + first, from + last, to + first, [&](std::uint8_t level) { return table[level]; });
  });
  return Dataset(images, split.labels);
}

}  // namespace

TrainAndTest read_mnist(const fs::path& folder) {
  std::error_code missing;
  if (!fs::is_directory(folder, missing)) fail("{}: no such folder", folder.string());
  std::future<Split> reading_train = start_reading(folder, "train");
  std::future<Split> reading_test = start_reading(folder, "t10k");
  const Split train = reading_train.get();
  const Table table = standardised_levels(count_levels(train.pixels));
  return {standardise(train, table), standardise(reading_test.get(), table)};
}

}  // namespace lamina
