#include <lamina/data/cifar10.hpp>

#include <limits>

#include <lamina/data/images.hpp>

#include "data/standardiser.hpp"
#include "framework/files/file.hpp"

namespace lamina {
namespace {

namespace fs = std::filesystem;
using detail::fail;
using detail::LabelledImages;

constexpr int side = 32;
constexpr int classes = 10;
constexpr std::int64_t image_bytes = 3 * side * side;
/// A label, then the image.
constexpr std::int64_t record_bytes = 1 + image_bytes;

std::int64_t count_records(const fs::path& path) {
  const auto bytes = static_cast<std::int64_t>(detail::size_of_file(path));
  if (bytes == 0) fail("it holds no images");
  if (bytes % record_bytes != 0)
    fail("truncated, or not CIFAR-10: {} bytes are no whole number of records of {}", bytes, record_bytes);
  return bytes / record_bytes;
}

Dataset read_records(const fs::path& folder, const std::vector<std::string>& names) {
  std::vector<std::int64_t> counts;
  std::int64_t total = 0;
  for (const std::string& name : names)
    total +=
        counts.emplace_back(detail::naming_file(folder / name, [&] { return count_records(folder / name); }));

  LabelledImages read{Tensor::empty({total, 3, side, side}, DType::u8), Tensor::empty({total}, DType::i32)};
  std::uint8_t* image = read.pixels.buffer<std::uint8_t>().data();
  int* label = read.labels.buffer<int>().data();
  for (std::size_t part = 0; part < names.size(); ++part) {
    detail::naming_file(folder / names[part], [&] {
      detail::InputFile file(folder / names[part]);
      for (std::int64_t record = 0; record < counts[part]; ++record, ++label, image += image_bytes) {
        *label = static_cast<int>(file.read_number(1));
        if (*label >= classes)
          fail("label {} of sample {} is out of range: it must be from 0 to {}", *label, record, classes - 1);
        file.read(std::as_writable_bytes(std::span(image, image_bytes)));
      }
    });
  }
  return Dataset(read.pixels, read.labels);
}

TrainAndTest read_binary_files(const fs::path& folder) {
  return {read_records(folder, {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin",
                                "data_batch_4.bin", "data_batch_5.bin"}),
          read_records(folder, {"test_batch.bin"})};
}

TrainAndTest read_image_folders(const fs::path& folder) {
  const ImageFolder read = read_image_folder(folder, {.format = {.height = side, .width = side},
                                                      .progress = false,
                                                      .memory = std::numeric_limits<std::int64_t>::max()});
  if (!read.test) fail("{}: it needs test/CLASS/ beside train/CLASS/", folder.string());
  if (read.description.classes.size() > classes) {
    fail("{}: CIFAR-10 has {} classes, but here are {} folders", (folder / "train").string(), classes,
         read.description.classes.size());
  }
  return {Dataset(read.train.fields()), Dataset(read.test->fields())};
}

}  // namespace

TrainAndTest read_cifar10_bytes(const fs::path& folder) {
  std::error_code missing;
  if (!fs::is_directory(folder, missing)) fail("{}: no such folder", folder.string());
  for (const fs::path& place : {folder, folder / "cifar-10-batches-bin"}) {
    if (fs::exists(place / "data_batch_1.bin", missing)) return read_binary_files(place);
  }
  if (fs::is_directory(folder / "train", missing)) return read_image_folders(folder);
  fail(
      "{}: found none of data_batch_1.bin, cifar-10-batches-bin/data_batch_1.bin, train/; it needs the "
      "binary version of CIFAR-10, unpacked, or folders of images",
      folder.string());
}

TrainAndTest read_cifar10(const fs::path& folder) {
  const auto [train, test] = read_cifar10_bytes(folder);
  const auto images = [](const Dataset& set) { return LabelledImages{set.fields()[0], set.fields()[1]}; };
  const detail::Standardiser standardise(images(train));
  return {standardise(images(train)), standardise(images(test))};
}

}  // namespace lamina
