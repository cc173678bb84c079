#pragma once

// Augmentations of images. A field is [samples, height, width] or [samples, ..., height, width], of any type.

#include <vector>

#include <lamina/training/augmenter.hpp>

namespace lamina {

/// For the augmentations below.
struct AugmentOptions {
  /// The fields to change, which get the same random choices: {0, 1} moves a mask with its image.
  std::vector<int> fields = {0};
};

/// Pads each side with `padding` zeros, and crops the original size at a random place.
Augmentation random_crop(int padding, const AugmentOptions& options = {});
/// Mirrors left and right with a chance of one half.
Augmentation random_flip(const AugmentOptions& options = {});
/// Zeroes a square of `size` by `size` pixels, at a random place that is wholly inside the image.
Augmentation cutout(int size, const AugmentOptions& options = {});

/// `(images - mean) / deviation` for a batch [samples, channels, ...], with one number for each channel or
/// one for all. Bytes become reals. Call it in the network, so that evaluation and prediction get it too.
Value normalize(Value images, const std::vector<double>& mean, const std::vector<double>& deviation);

}  // namespace lamina
