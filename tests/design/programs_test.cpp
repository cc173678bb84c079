// Runs the programs of programs/, which use the GPU where there is one. design.cmake runs LeNet.

#include <sstream>

#include "tests/support.hpp"

float train_resnet(const lamina::Dataset& train, const lamina::Dataset& test, int depth, int classes);
bool gradients_are_right();
void image_and_table(const lamina::Tensor& images, const lamina::Tensor& rows, const lamina::Tensor& prices);
void train_autoencoder(const lamina::Tensor& x);
void one_step_in_double();

namespace lamina::test::programs_test {
namespace {

/// The numbers in `text` that follow `label`, or all of its lines if that is empty.
std::vector<double> numbers_after(const std::string& label, const std::string& text) {
  std::vector<double> numbers;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t at = line.find(label);
    if (at != std::string::npos) numbers.push_back(std::stod(line.substr(at + label.size())));
  }
  return numbers;
}

std::string printed_by(const std::function<void()>& program) {
  testing::internal::CaptureStdout();
  EXPECT_NO_THROW(program());
  return testing::internal::GetCapturedStdout();
}

/// Noise, brighter in the channel that the label names.
Dataset tinted_images(int count, std::uint64_t seed) {
  const Tensor labels = random_integers({count}, 0, 2, seed);
  const Tensor images = random_tensor({count, 3, 32, 32}, seed + 1, DType::f32);
  const int* label = labels.buffer<int>().data();
  float* pixels = images.buffer<float>().data();
  for (int image = 0; image < count; ++image) {
    for (int i = 0; i < 1024; ++i) pixels[(image * 3 + label[image]) * 1024 + i] += 1;
  }
  return Dataset(images, labels);
}

TEST(DesignPrograms, ResnetLearns) {
  if (!Device::cuda().available()) GTEST_SKIP() << "no GPU";
  EXPECT_GT(train_resnet(tinted_images(640, 1), tinted_images(96, 3), 1, 3), 0.9);
}

TEST(DesignPrograms, ALayerOfOnesOwnHasRightGradients) { EXPECT_TRUE(gradients_are_right()); }

TEST(DesignPrograms, TwoInputsLearnAPrice) {
  const std::string text = printed_by([] {
    image_and_table(random_tensor({64, 1, 28, 28}, 1), random_tensor({64, 4}, 2), Tensor::full({64, 1}, 3));
  });
  const std::vector<double> losses = numbers_after("loss", text);
  ASSERT_EQ(losses.size(), 10) << text;
  EXPECT_LT(losses.back(), losses.front());
}

TEST(DesignPrograms, TheAutoencoderLearns) {
  const std::vector<double> losses =
      numbers_after("", printed_by([] { train_autoencoder(random_tensor({8, 784}, 1, DType::f32)); }));
  ASSERT_EQ(losses.size(), 100);
  EXPECT_LT(losses.back(), losses.front());
}

TEST(DesignPrograms, ArraysAndWeightsCrossOver) {
  const TemporaryFolder folder;
  const Snapshot weights{{"0.weight", tensor_of({2, 4}, {1, 2, 3, 4, 5, 6, 7, 8}, DType::f32)},
                         {"0.bias", list_of({0.5, -1}, DType::f32)}};
  write_safetensors(folder / "from-pytorch.safetensors", {.tensors = weights});
  write_npy(folder / "x.npy", tensor_of({2, 4}, {0.1, 0, 0, 0, 0, 1, 0, 1}));
  const std::filesystem::path root = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  printed_by(one_step_in_double);
  std::filesystem::current_path(root);
  EXPECT_TRUE(near(read_npy(folder / "out.npy"), tensor_of({2, 2}, {0.6, -0.5, 6.5, 13})));
}

}  // namespace
}  // namespace lamina::test::programs_test
