#pragma once

#include <filesystem>
#include <string>

#include <lamina/training/dataset.hpp>

namespace support {

/// The folder of the full MNIST if it has been downloaded, else that of the bundled sample.
std::string default_mnist();
/// MNIST's images alone, from 0 (black) to 1 (white). An empty `folder` means the default one.
lamina::TrainAndTest read_digits(const std::string& folder);
/// Writes grey `images` [count, 1, height, width], from 0 to 1, in rows of `columns`.
void write_png_grid(const std::string& path, const lamina::Tensor& images, int columns);
/// Writes noisy scenes of up to four coloured digits to images/ in `folder`, and their masks to masks/: 0 for
/// the background, and 1 more than a digit for its ink.
void write_digit_scenes(const std::filesystem::path& folder, std::int64_t count, std::uint64_t seed);

}  // namespace support
