#include "examples/support/digits.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <vector>

#include <lamina/data/mnist.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/plan/step.hpp>

#define STBI_WRITE_NO_STDIO
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb/stb_image_write.h>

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

  // stb's own file output ignores failed writes.
  std::ofstream file(path, std::ios::binary);
  const auto write = [](void* to, void* bytes, int size) {
    static_cast<std::ofstream*>(to)->write(static_cast<const char*>(bytes), size);
  };
  if (stbi_write_png_to_func(write, &file, width, height, 1, grid.data(), width) == 0 || !file.flush())
    throw Error(path + ": can't write");
  std::printf("wrote %s\n", path.c_str());
}

}  // namespace support
