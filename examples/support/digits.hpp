#pragma once

#include <string>

#include <lamina/training/dataset.hpp>

namespace support {

/// The folder of the full MNIST if it has been downloaded, else that of the bundled sample.
std::string default_mnist();
/// MNIST's images alone, from 0 (black) to 1 (white). An empty `folder` means the default one.
lamina::TrainAndTest read_digits(const std::string& folder);
/// Writes grey `images` [count, 1, height, width], from 0 to 1, in rows of `columns`.
void write_png_grid(const std::string& path, const lamina::Tensor& images, int columns);

}  // namespace support
