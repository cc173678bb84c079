#pragma once

#include <filesystem>

#include <lamina/training/dataset.hpp>

namespace lamina {

/// Reads CIFAR-10: the official binary files, in `folder` or its cifar-10-batches-bin/, or JPEG and PNG files
/// in train/CLASS/ and test/CLASS/. Images are floats [n, 3, 32, 32], each channel standardised by its mean
/// and deviation in the training set; labels are ints from 0 to 9.
TrainAndTest read_cifar10(const std::filesystem::path& folder);
/// The same with the images as bytes, which take a quarter of the memory.
TrainAndTest read_cifar10_bytes(const std::filesystem::path& folder);

}  // namespace lamina
