#include <cmath>

#include "tests/data/idx_bytes.hpp"

namespace lamina::test::mnist_test {
namespace {

namespace fs = std::filesystem;

/// Images of one grey level each.
std::string flat_images(const std::vector<int>& levels) {
  std::string data;
  for (const int level : levels) data.append(28 * 28, static_cast<char>(level));
  return idx(0x08, {std::ssize(levels), 28, 28}, data);
}

void write_digits(const TemporaryFolder& folder, const std::string& separator = "-", bool gzip = false) {
  const std::map<std::string, std::string> files{
      {"train-images" + separator + "idx3-ubyte", flat_images({0, 100, 200})},
      {"train-labels" + separator + "idx1-ubyte", idx(0x08, {3}, "\3\11\1")},
      {"t10k-images" + separator + "idx3-ubyte", flat_images({255})},
      {"t10k-labels" + separator + "idx1-ubyte", idx(0x0c, {1}, big_endian(7, 4))}};
  for (const auto& [name, bytes] : files) {
    write_bytes(folder / (gzip ? name + ".gz" : name), gzip ? gzipped(bytes) : bytes);
  }
}

Tensor flat_floats(const std::vector<double>& levels) {
  std::vector<double> values;
  for (const double level : levels) values.insert(values.end(), 28 * 28, level);
  return tensor_of({std::ssize(levels), 1, 28, 28}, values, DType::f32);
}

TEST(Mnist, StandardisesByTheTrainingPixelsUnderEverySpelling) {
  const double deviation = std::sqrt(2 * 784 * 100.0 * 100.0 / (3 * 784 - 1));
  for (const char* separator : {"-", "."}) {
    for (const bool gzip : {false, true}) {
      const TemporaryFolder folder;
      write_digits(folder, separator, gzip);
      const auto [train, test] = read_mnist(folder.path());
      EXPECT_TRUE(identical(train.fields()[0], flat_floats({-100 / deviation, 0, 100 / deviation})));
      EXPECT_TRUE(identical(train.fields()[1], list_of({3, 9, 1}, DType::i32)));
      EXPECT_TRUE(identical(test.fields()[0], flat_floats({155 / deviation})));
      EXPECT_TRUE(identical(test.fields()[1], list_of({7}, DType::i32)));
    }
  }
}

TEST(Mnist, BlankImagesStayFinite) {
  const TemporaryFolder folder;
  write_digits(folder);
  write_bytes(folder / "train-images-idx3-ubyte", flat_images({5, 5, 5}));
  EXPECT_TRUE(identical(read_mnist(folder.path()).train.fields()[0], flat_floats({0, 0, 0})));
}

TEST(Mnist, LooksPastAFolderThatHasAFilesName) {
  const TemporaryFolder folder;
  write_digits(folder, ".");
  fs::create_directory(folder / "train-images-idx3-ubyte");
  EXPECT_EQ(read_mnist(folder.path()).train.size(), 3);
}

TEST(Mnist, ListsTheNamesThatItTried) {
  const TemporaryFolder folder;
  write_digits(folder);
  fs::remove(folder / "t10k-labels-idx1-ubyte");
  EXPECT_TRUE(throws([&] { read_mnist(folder.path()); },
                     {folder.path().string(), "t10k-labels-idx1-ubyte,", "t10k-labels.idx1-ubyte,",
                      "t10k-labels-idx1-ubyte.gz", "t10k-labels.idx1-ubyte.gz"}));
  EXPECT_TRUE(throws([&] { read_mnist(folder / "missing"); }, {"missing: no such folder"}));
}

TEST(Mnist, NamesTheFileThatDoesNotFit) {
  const std::vector<std::array<std::string, 3>> cases{
      {"train-labels-idx1-ubyte", idx(0x08, {2}, "\1\2"), "holds 3 images, but"},
      {"train-labels-idx1-ubyte", idx(0x08, {3}, "\1\12\2"), "label 10 of sample 1"},
      {"t10k-labels-idx1-ubyte", idx(0x09, {1}, "\xff"), "label -1 of sample 0"},
      {"t10k-labels-idx1-ubyte", idx(0x0d, {1}, big_endian(0, 4)), "f32 [1]"},
      {"t10k-labels-idx1-ubyte", flat_images({1}), "u8 [1, 28, 28]"},
      {"t10k-images-idx3-ubyte", idx(0x08, {1, 2, 2}, "abcd"), "u8 [1, 2, 2]"},
      {"t10k-images-idx3-ubyte", idx(0x09, {1, 28, 28}, std::string(784, 'x')), "i32 [1, 28, 28]"},
      {"t10k-images-idx3-ubyte", flat_images({}), "no images"},
      {"train-images-idx3-ubyte", flat_images({1, 2, 3}).substr(0, 1000), "truncated"},
  };
  for (const auto& [name, bytes, cause] : cases) {
    const TemporaryFolder folder;
    write_digits(folder);
    write_bytes(folder / name, bytes);
    EXPECT_TRUE(throws([&] { read_mnist(folder.path()); }, {name, cause}));
  }
}

TEST(Mnist, TheBundledSampleIsBalancedAndStandardised) {
  const auto [train, test] = read_mnist("data/mnist-sample");
  ASSERT_EQ(train.fields()[0].shape(), (Shape{4000, 1, 28, 28}));
  ASSERT_EQ(test.fields()[0].shape(), (Shape{1000, 1, 28, 28}));
  for (int digit = 0; digit < 10; ++digit) {
    EXPECT_EQ(std::ranges::count(train.fields()[1].to_vector<int>(), digit), 400);
    EXPECT_EQ(std::ranges::count(test.fields()[1].to_vector<int>(), digit), 100);
  }
  // The corner is black. NumPy gives the training pixels this mean and deviation.
  EXPECT_FLOAT_EQ(test.fields()[0].to_vector<float>()[0], -33.50122672193878 / 78.68878718939983);
}

}  // namespace
}  // namespace lamina::test::mnist_test
