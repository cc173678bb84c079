#include "examples/support/digits.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <random>
#include <vector>

#include <lamina/data/mnist.hpp>
#include <lamina/files/png.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/plan/step.hpp>

namespace support {

using namespace lamina;

std::string default_mnist() {
  constexpr const char* full_set = LAMINA_DATA_DIR "/downloads/mnist";
  if (std::filesystem::exists(full_set)) return full_set;
  std::puts("Using the bundled sample of 5,000 digits; `scripts/get-data mnist` downloads all 70,000.");
  return LAMINA_DATA_DIR "/mnist-sample";
}

TrainAndTest read_digits(const std::string& folder) {
  const TrainAndTest data = read_mnist(folder.empty() ? default_mnist() : folder);
  Step rescale([](Value pixels) {
    const Value above_black = pixels - amin(pixels, {0, 1, 2, 3});
    return above_black / maximum(amax(above_black, {0, 1, 2, 3}), 1e-6);
  });
  return {Dataset(rescale(data.train.fields()[0])), Dataset(rescale(data.test.fields()[0]))};
}

void write_png_grid(const std::string& path, const Tensor& images, int columns) {
  const Shape& shape = images.shape();
  const auto width = static_cast<int>(columns * shape[3]);
  const auto height = static_cast<int>((shape[0] + columns - 1) / columns * shape[2]);
  std::vector<std::uint8_t> grid(static_cast<std::size_t>(width) * height);
  std::int64_t at = 0;
  for (const float level : images.to_vector<float>()) {
    if (!std::isfinite(level)) throw Error(path + ": not written, since the training diverged");
    const std::int64_t image = at / (shape[2] * shape[3]);
    const std::int64_t row = image / columns * shape[2] + at / shape[3] % shape[2];
    const std::int64_t column = image % columns * shape[3] + at++ % shape[3];
    grid[row * width + column] = std::lround(255 * std::clamp(level, 0.0F, 1.0F));
  }
  write_png(path, Tensor({height, width}, grid));
  std::printf("wrote %s\n", path.c_str());
}

void write_digit_scenes(const std::filesystem::path& folder, std::int64_t count, std::uint64_t seed) {
  constexpr std::int64_t side = 64, area = side * side;
  const std::string source = default_mnist();
  const std::vector<float> ink = read_digits(source).train.fields()[0].to_vector<float>();
  const std::vector<int> classes = read_mnist(source).train.fields()[1].to_vector<int>();
  for (const char* part : {"images", "masks"}) std::filesystem::create_directories(folder / part);
  std::mt19937 random(seed);
  const auto up_to = [&](float most) { return most * static_cast<float>(random() % 1000) / 1000; };
  // In turn, so that no two scenes share a digit until all have been used.
  std::size_t used = 0;
  for (std::int64_t scene = 0; scene < count; ++scene) {
    std::vector<float> image(3 * area);
    std::vector<std::uint8_t> mask(area);
    std::ranges::generate(image, [&] { return up_to(0.3); });
    // Each quarter may hold a digit, in a colour of its own, and the first always does.
    for (std::int64_t quarter = 0; quarter < 4; ++quarter) {
      if (quarter > 0 && random() % 3 == 0) continue;
      const std::size_t digit = used++ % classes.size();
      const std::int64_t top = quarter / 2 * 28 + random() % 9, left = quarter % 2 * 28 + random() % 9;
      const std::array colour{0.4F + up_to(0.6), 0.4F + up_to(0.6), 0.4F + up_to(0.6)};
      for (std::int64_t at = 0; at < 784; ++at) {
        const float share = ink[784 * digit + at];
        const std::int64_t place = (top + at / 28) * side + left + at % 28;
        for (std::int64_t channel = 0; channel < 3; ++channel)
          image[channel * area + place] = std::lerp(image[channel * area + place], colour.at(channel), share);
        if (share > 0.5) mask[place] = 1 + classes[digit];
      }
    }
    const std::string name = std::to_string(scene) + ".png";
    write_png(folder / "images" / name, Tensor({3, side, side}, image));
    write_png(folder / "masks" / name, Tensor({side, side}, mask));
  }
  std::printf("wrote the scenes to %s\n", folder.c_str());
}

}  // namespace support
