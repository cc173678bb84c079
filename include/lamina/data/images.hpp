#pragma once

// JPEG, PNG, WebP, BMP and GIF images: one at a time, or a folder for each class.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lamina/training/dataset.hpp>

namespace lamina {
namespace detail {
struct ScalePixels;
}

class Model;
class Scope;

/// How an image becomes a network's input. It is turned upright, resized with antialiasing until it just
/// covers `height` by `width`, and cropped to its centre. The result is bytes, for `scale_pixels` to scale.
struct ImageFormat {
  /// 3 for red, green and blue, or 1 for grey.
  int channels = 3;
  int height = 224;
  int width = 224;
  /// The share of the shorter side that the crop keeps: 0.875 resizes to 256 for a crop of 224.
  double crop = 1;
  /// Otherwise bilinear.
  bool bicubic = false;
  /// The grey level that shows through transparent pixels.
  int background = 255;
  /// For levels from 0 to 1: a number for each channel, or one for all.
  std::vector<double> mean = {0.5};
  std::vector<double> deviation = {0.5};
  /// Decodes JPEG with stb_image instead of libjpeg-turbo, as a description of version 1 needs.
  bool stb_jpeg = false;

  /// That of one sample.
  Shape shape() const { return {channels, height, width}; }
};

struct detail::ScalePixels {
  ImageFormat format;

  constexpr Shape output(Shape in) const { return in; }
  Value operator()(Scope& self, Value bytes) const;
};
/// A network's first layer: `(bytes / 255 - mean) / deviation`.
detail::ScalePixels scale_pixels(const ImageFormat& format);

/// An image file as a batch of one: bytes [1, channels, height, width].
Tensor read_image(const std::filesystem::path& path, const ImageFormat& format);
/// The same in colour, at the image's own size.
Tensor read_image(const std::filesystem::path& path);
/// The same for the contents of such a file.
Tensor decode_image(std::span<const std::byte> contents, const ImageFormat& format);
/// The same for bytes [height, width] or [height, width, 1 to 4]: grey or RGB, and then any alpha.
Tensor prepare_image(const Tensor& pixels, const ImageFormat& format);

/// A grey image's levels, or a PNG's positions in its palette, as labels: bytes [1, height, width]. With a
/// format it is resized and cropped as `read_image` would, but by the nearest pixel.
Tensor read_mask(const std::filesystem::path& path, const std::optional<ImageFormat>& format = std::nullopt);
/// Each image below `images`, in the order of their paths, with the file below `masks` that has its name, or
/// that and "_mask", with any extension. Without a format, all must have one size.
Dataset read_masked_images(const std::filesystem::path& images, const std::filesystem::path& masks,
                           const std::optional<ImageFormat>& format = std::nullopt);

/// What prediction needs besides the weights.
struct ImageDescription {
  /// A label is a position in this list.
  std::vector<std::string> classes = {};
  ImageFormat format = {};
};

/// Puts `description` in the model's metadata, which `save` writes.
void describe_images(Model& model, const ImageDescription& description);
/// The description in a file of weights or a checkpoint of `fit`, without reading the tensors.
ImageDescription read_image_description(const std::filesystem::path& path);
/// The description in a model's metadata, as `import_onnx` brings it.
ImageDescription image_description_in(const std::map<std::string, std::string>& metadata);

/// For `read_image_folder`.
struct ImageFolderOptions {
  ImageFormat format = {};
  /// By default the sorted names of the training set's folders.
  std::vector<std::string> classes = {};
  /// Leaves out the files that can't be decoded, instead of throwing.
  bool skip_unreadable = false;
  /// Prints a line on standard output, and a count while it reads if that is a terminal.
  bool progress = true;
  /// A set whose images take more bytes than this stays on disk, and is decoded whenever it is used.
  std::int64_t memory = std::int64_t{4} << 30;
};

/// Each set has bytes [n, channels, height, width] and int labels [n].
struct ImageFolder {
  ImageDescription description;
  /// Everything, unless the folder is split.
  Dataset train;
  std::optional<Dataset> validation = std::nullopt;
  std::optional<Dataset> test = std::nullopt;
  /// The file of each sample: those of `train`, then of `validation`, then of `test`.
  std::vector<std::filesystem::path> files = {};
  /// For each file that was left out, its path and why.
  std::vector<std::string> skipped = {};
};

/// Reads `folder`/CLASS/, or `folder`/train/CLASS/ with any val/CLASS/ and test/CLASS/.
ImageFolder read_image_folder(const std::filesystem::path& folder, const ImageFolderOptions& options = {});

}  // namespace lamina
