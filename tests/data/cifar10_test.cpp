#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_image_write.h>

#include <cmath>
#include <fstream>

#include "tests/support.hpp"

namespace lamina::test {
namespace {

namespace fs = std::filesystem;
constexpr int area = 32 * 32;

/// Smooth, so that JPEG keeps it, and different along every axis.
int level(int image, int channel, int pixel) {
  return 9 * image + 20 * channel + pixel / 32 * (channel + 1) + pixel % 32 * 2;
}

void write_text(const fs::path& path, const std::string& text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << text;
}

std::string record(int label, int image) {
  std::string bytes(1, static_cast<char>(label));
  for (int i = 0; i < 3 * area; ++i) bytes += static_cast<char>(level(image, i / area, i % area));
  return bytes;
}

void write_binary_files(const fs::path& folder) {
  for (int i = 0; i < 5; ++i)
    write_text(folder / ("data_batch_" + std::to_string(i + 1) + ".bin"), record(9 - i, i));
  write_text(folder / "test_batch.bin", record(0, 5) + record(3, 6));
}

void write_image(const fs::path& path, int image, int channels = 3, int width = 32) {
  std::vector<std::uint8_t> pixels(area * channels);
  for (int i = 0; i < area * channels; ++i) pixels[i] = level(image, i % channels, i / channels);
  fs::create_directories(path.parent_path());
  if (path.extension() == ".jpg") {
    ASSERT_NE(stbi_write_jpg(path.c_str(), width, 32, channels, pixels.data(), 100), 0);
  } else {
    ASSERT_NE(stbi_write_png(path.c_str(), width, 32, channels, pixels.data(), 0), 0);
  }
}

/// The images from `first` on, by the statistics of the first five.
Tensor standardised(int first, int count) {
  std::vector<double> values(count * 3 * area);
  for (int channel = 0; channel < 3; ++channel) {
    double mean = 0;
    double squares = 0;
    for (int i = 0; i < 5 * area; ++i) mean += level(i / area, channel, i % area) / (5.0 * area);
    for (int i = 0; i < 5 * area; ++i) squares += std::pow(level(i / area, channel, i % area) - mean, 2);
    for (int i = 0; i < count * area; ++i) {
      values[(i / area * 3 + channel) * area + i % area] =
          (level(first + i / area, channel, i % area) - mean) / std::sqrt(squares / (5 * area - 1));
    }
  }
  return tensor_of({count, 3, 32, 32}, values);
}

TEST(Cifar10, ReadsTheBinaryFiles) {
  for (const char* place : {".", "cifar-10-batches-bin"}) {
    const TemporaryFolder folder;
    write_binary_files(folder / place);
    const auto [train, test] = read_cifar10(folder.path());
    EXPECT_TRUE(near(train.fields()[0], standardised(0, 5), 1e-6));
    EXPECT_TRUE(near(test.fields()[0], standardised(5, 2), 1e-6));
    EXPECT_TRUE(same(train.fields()[1], list_of({9, 8, 7, 6, 5})));
    EXPECT_TRUE(same(test.fields()[1], list_of({0, 3})));
  }
}

TEST(Cifar10, ReadsImageFoldersAsPeopleSaveThem) {
  const TemporaryFolder folder;
  write_image(folder / "train/dog/a.png", 4);
  write_image(folder / "train/cat/more/a.png", 3);
  write_image(folder / "train/cat/b.PNG", 2);
  write_image(folder / "train/cat/a.png", 1, 4);
  write_image(folder / "train/ant/z.png", 0);
  write_image(folder / "test/cat/a.png", 5);
  write_image(folder / "test/dog/a.jpg", 6);
  for (const char* litter : {".DS_Store", "README", ".checkpoints/a.png", "cat/._a.png", "cat/Thumbs.db"})
    write_text(folder / "train" / litter, "litter");
  const auto [train, test] = read_cifar10(folder.path());
  EXPECT_TRUE(near(train.fields()[0], standardised(0, 5), 1e-6));
  EXPECT_TRUE(near(test.fields()[0].rows(0, 1), standardised(5, 1), 1e-6));
  // JPEG moves a level by up to 3, and the largest expected value is 99 levels from the mean.
  EXPECT_TRUE(near(test.fields()[0].rows(1, 1), standardised(6, 1), 0.04));
  EXPECT_TRUE(same(train.fields()[1], list_of({0, 1, 1, 1, 2})));
  EXPECT_TRUE(same(test.fields()[1], list_of({1, 2})));
}

TEST(Cifar10, NamesABadBinaryFile) {
  const TemporaryFolder folder;
  const auto read = [&] { read_cifar10(folder.path()); };
  EXPECT_TRUE(throws([&] { read_cifar10(folder / "absent"); }, {"absent", "no such folder"}));
  EXPECT_TRUE(throws(read, {"data_batch_1.bin", "train/"}));
  write_binary_files(folder.path());
  write_text(folder / "test_batch.bin", record(1, 0) + record(10, 0));
  EXPECT_TRUE(throws(read, {"test_batch.bin", "label 10 of sample 1"}));
  write_text(folder / "data_batch_4.bin", record(1, 0).substr(1));
  EXPECT_TRUE(throws(read, {"data_batch_4.bin", "truncated"}));
  fs::remove(folder / "data_batch_2.bin");
  EXPECT_TRUE(throws(read, {"data_batch_2.bin"}));
}

TEST(Cifar10, NamesABadImageOrFolder) {
  const TemporaryFolder folder;
  const auto read = [&] { read_cifar10(folder.path()); };
  write_image(folder / "train/cat/a.png", 0);
  EXPECT_TRUE(throws(read, {"test", "can't list"}));
  write_image(folder / "test/dog/a.png", 0);
  EXPECT_TRUE(throws(read, {"test/dog", "no such class"}));
  fs::create_directory(folder / "train/dog");
  EXPECT_TRUE(throws(read, {"train/dog", "no JPEG or PNG"}));
  for (const char* name : {"cut.jpg", "cut.png"}) {
    const fs::path path = folder / "train/dog" / name;
    write_image(path, 0);
    fs::resize_file(path, fs::file_size(path) - 40);
    EXPECT_TRUE(throws(read, {name, "cut short"}));
    fs::remove(path);
  }
  write_image(folder / "train/dog/narrow.png", 0, 3, 31);
  EXPECT_TRUE(throws(read, {"narrow.png", "31 wide"}));
  write_text(folder / "train/dog/disguised.jpg", "RIFF....WEBPVP8 ");
  EXPECT_TRUE(throws(read, {"disguised.jpg", "not a JPEG or PNG"}));
}

}  // namespace
}  // namespace lamina::test
