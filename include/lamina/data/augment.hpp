#pragma once

// Augmentations of images. A field is [samples, height, width] or [samples, ..., height, width], of any type.

#include <vector>

#include <lamina/training/augmenter.hpp>

namespace lamina {

/// For the augmentations below.
struct AugmentOptions {
  /// The fields to change, which get the same random choices: {0, 1} moves a mask with its image.
  std::vector<int> fields = {0};
  /// Crops, rotations and scalings find the image's reflection beyond its edge, instead of zeros.
  bool reflect = false;
};

/// For `color_jitter`. A factor is drawn from 1 - x to 1 + x, and the hue turns by up to so much of a circle.
struct JitterOptions {
  double brightness = 0;
  double contrast = 0;
  double saturation = 0;
  double hue = 0;
};

/// Pads each side with `padding` zeros, and crops the original size at a random place.
Augmentation random_crop(int padding, const AugmentOptions& options = {});
/// Mirrors left and right with a chance of one half.
Augmentation random_flip(const AugmentOptions& options = {});
/// Zeroes a square of `size` by `size` pixels, at a random place that is wholly inside the image.
Augmentation cutout(int size, const AugmentOptions& options = {});
/// Turns about the centre by up to so many `degrees` either way. Integers and booleans in any field but 0 are
/// labels, which take the nearest pixel; the others are interpolated.
Augmentation random_rotation(double degrees, const AugmentOptions& options = {});
/// Zooms about the centre by a factor from `low` to `high`, in the same way.
Augmentation random_scale(double low, double high, const AugmentOptions& options = {});
/// torchvision's ColorJitter in the order of its options, for images [samples, 1 or 3, height, width]. Bytes
/// are clamped, and reals aren't.
Augmentation color_jitter(const JitterOptions& jitter, const AugmentOptions& options = {});

/// `(images - mean) / deviation` for a batch [samples, channels, ...], with one number for each channel or
/// one for all. Bytes become reals. Call it in the network, so that evaluation and prediction get it too.
Value normalize(Value images, const std::vector<double>& mean, const std::vector<double>& deviation);

}  // namespace lamina
