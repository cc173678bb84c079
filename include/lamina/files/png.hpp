#pragma once

#include <filesystem>

#include <lamina/core/tensor.hpp>

namespace lamina {

/// Replaces `path` atomically by an image [height, width] or [channels, height, width], with 1 to 4 channels.
/// Reals and booleans run from 0 to 1, and reals are clamped. Integers must be from 0 to 255.
void write_png(const std::filesystem::path& path, const Tensor& image);

}  // namespace lamina
