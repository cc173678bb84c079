#include <cmath>

#include "tests/data/image_bytes.hpp"
#include "tests/support.hpp"

namespace lamina::test::cifar10_test {
namespace {

namespace fs = std::filesystem;
constexpr int area = 32 * 32;

/// Different along every axis.
int level(int image, int channel, int pixel) {
  return 9 * image + 20 * channel + pixel / 32 * (channel + 1) + pixel % 32 * 2;
}

std::string record(int label, int image) {
  std::string bytes(1, static_cast<char>(label));
  for (int i = 0; i < 3 * area; ++i) bytes += static_cast<char>(level(image, i / area, i % area));
  return bytes;
}

void write_binary_files(const fs::path& folder) {
  for (int i = 0; i < 5; ++i)
    write_file(folder / ("data_batch_" + std::to_string(i + 1) + ".bin"), record(9 - i, i));
  write_file(folder / "test_batch.bin", record(0, 5) + record(3, 6));
}

void write_image(const fs::path& path, int image) {
  std::vector<int> levels(3 * area);
  for (int i = 0; i < 3 * area; ++i) levels[i] = level(image, i % 3, i / 3);
  write_file(path, png(32, 32, Colour::rgb, levels));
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
    const Tensor bytes = read_cifar10_bytes(folder.path()).test.fields()[0];
    EXPECT_EQ(bytes.dtype(), DType::u8);
    EXPECT_EQ(bytes.to_vector<int>()[4 * area + 70], level(6, 1, 70));
  }
}

TEST(Cifar10, ReadsImageFolders) {
  const TemporaryFolder folder;
  for (int i = 0; i < 5; ++i) write_image(folder / "train" / std::to_string(i) / "a.png", i);
  EXPECT_TRUE(throws([&] { read_cifar10(folder.path()); }, {"needs test/CLASS/"}));
  write_image(folder / "test/1/a.png", 5);
  write_image(folder / "test/4/a.png", 6);
  const auto [train, test] = read_cifar10(folder.path());
  EXPECT_TRUE(near(train.fields()[0], standardised(0, 5), 1e-6));
  EXPECT_TRUE(near(test.fields()[0], standardised(5, 2), 1e-6));
  EXPECT_TRUE(same(train.fields()[1], list_of({0, 1, 2, 3, 4})));
  EXPECT_TRUE(same(test.fields()[1], list_of({1, 4})));
  for (int i = 5; i < 11; ++i) write_image(folder / "train" / std::to_string(i) / "a.png", 0);
  EXPECT_TRUE(throws([&] { read_cifar10(folder.path()); }, {"10 classes", "11 folders"}));
}

TEST(Cifar10, NamesABadBinaryFile) {
  const TemporaryFolder folder;
  const auto read = [&] { read_cifar10(folder.path()); };
  EXPECT_TRUE(throws([&] { read_cifar10(folder / "absent"); }, {"absent", "no such folder"}));
  EXPECT_TRUE(throws(read, {"data_batch_1.bin", "train/"}));
  write_binary_files(folder.path());
  write_file(folder / "test_batch.bin", record(1, 0) + record(10, 0));
  EXPECT_TRUE(throws(read, {"test_batch.bin", "label 10 of sample 1"}));
  write_file(folder / "data_batch_4.bin", record(1, 0).substr(1));
  EXPECT_TRUE(throws(read, {"data_batch_4.bin", "truncated"}));
  fs::remove(folder / "data_batch_2.bin");
  EXPECT_TRUE(throws(read, {"data_batch_2.bin"}));
}

}  // namespace
}  // namespace lamina::test::cifar10_test
