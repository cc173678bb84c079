#include <lamina/data/mnist.hpp>

#include <fmt/ranges.h>

#include <future>

#include "data/standardiser.hpp"
#include "framework/core/fail.hpp"

namespace lamina {
namespace {

namespace fs = std::filesystem;
using detail::fail;
using detail::LabelledImages;

constexpr std::int64_t digit_side = 28;
constexpr int digit_classes = 10;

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
  const Tensor pixels = read_idx(path);
  const Shape& shape = pixels.shape();
  if (pixels.dtype() != DType::u8 || shape.rank() != 3 || shape.erased(0) != Shape{digit_side, digit_side}) {
    fail("{}: expected u8 images [n, 28, 28], but it holds {} {}", path.string(), pixels.dtype(), shape);
  }
  if (shape[0] == 0) fail("{}: it holds no images", path.string());
  return pixels.reshape(shape.inserted(1, 1));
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
    if (label < 0 || label >= digit_classes) {
      fail("{}: label {} of sample {} is out of range: it must be from 0 to {}", path.string(), label, sample,
           digit_classes - 1);
    }
  }
  return labels;
}

/// Finds the files at once, and reads them on another thread.
std::future<LabelledImages> start_reading(const fs::path& folder, std::string_view split) {
  const fs::path images = find_file(folder, split, "images", 3);
  const fs::path labels = find_file(folder, split, "labels", 1);
  return std::async(std::launch::async, [images, labels] {
    LabelledImages read{read_pixels(images), read_labels(labels)};
    if (read.pixels.shape()[0] != read.labels.shape()[0]) {
      fail("{} holds {} images, but {} holds {} labels", images.string(), read.pixels.shape()[0],
           labels.string(), read.labels.shape()[0]);
    }
    return read;
  });
}

}  // namespace

TrainAndTest read_mnist(const fs::path& folder) {
  std::error_code missing;
  if (!fs::is_directory(folder, missing)) fail("{}: no such folder", folder.string());
  std::future<LabelledImages> reading_train = start_reading(folder, "train");
  std::future<LabelledImages> reading_test = start_reading(folder, "t10k");
  const LabelledImages train = reading_train.get();
  const detail::Standardiser standardise(train);
  return {standardise(train), standardise(reading_test.get())};
}

}  // namespace lamina
