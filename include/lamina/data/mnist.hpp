#pragma once

#include <filesystem>

#include <lamina/training/dataset.hpp>

namespace lamina {

/// Reads an IDX file, gzipped or not, to the CPU. Types that Lamina lacks widen without loss.
Tensor read_idx(const std::filesystem::path& path);

/// Reads the four files of MNIST or Fashion-MNIST. Images are floats [n, 1, 28, 28], standardised by the
/// mean and deviation of the training pixels; labels are ints from 0 to 9.
TrainAndTest read_mnist(const std::filesystem::path& folder);

}  // namespace lamina
