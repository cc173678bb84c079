#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <memory>

#include "data/images/class_folders.hpp"
#include "data/images/image_resize.hpp"
#include "data/parallel.hpp"
#include "framework/core/fail.hpp"

namespace lamina {
namespace {

using detail::fail;
using Files = std::vector<detail::LabelledFile>;

class ImagesOnDisk : public Source {
 public:
  ImagesOnDisk(Files files, ImageFormat format) : files_(std::move(files)), format_(std::move(format)) {}

  std::int64_t size() const override { return std::ssize(files_); }
  std::vector<Tensor> sample(std::int64_t index) const override {
    return {read_image(files_[index].path, format_).reshape(format_.shape()),
            Tensor(Shape{}, std::vector{files_[index].label})};
  }

 private:
  Files files_;
  ImageFormat format_;
};

// A closed or full output must not stop the reading.
void print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

/// Decodes every file, to its place in `pixels` unless that is null. Returns each one's error, if any.
std::vector<std::string> decode_all(const Files& files, const ImageFolderOptions& options,
                                    std::uint8_t* pixels) {
  const bool live = options.progress && isatty(STDOUT_FILENO) != 0;
  const std::int64_t bytes = options.format.shape().size();
  std::vector<std::string> errors(files.size());
  std::atomic<std::int64_t> next = 0;
  // The threads take files in turn: sizes differ, and all that come before a bad one are then finished.
  detail::for_ranges(std::ssize(files), [&](std::int64_t /*first*/, std::int64_t /*last*/) {
    for (std::int64_t i = next++; i < std::ssize(files); i = next++) {
      if (live && i % (files.size() / 200 + 1) == 0)
        print(fmt::format("\rreading image {} of {}", i + 1, files.size()));
      try {
        const Tensor image = read_image(files[i].path, options.format);
        if (pixels != nullptr) std::copy_n(image.buffer<std::uint8_t>().data(), bytes, pixels + i * bytes);
      } catch (const Error& error) {
        errors[i] = error.what();
        if (!options.skip_unreadable) next = std::ssize(files);
      }
    }
  });
  if (live) print("\r\033[K");
  return errors;
}

/// A set that stays on disk is decoded here too, so that a bad file shows now and not in the middle of a run.
Dataset read_set(const Files& files, const ImageFolderOptions& options,
                 std::vector<std::filesystem::path>& paths, std::vector<std::string>& skipped) {
  const Shape image = options.format.shape();
  const bool resident = std::ssize(files) <= options.memory / image.size();
  const Tensor pixels = Tensor::empty(image.inserted(0, resident ? std::ssize(files) : 0), DType::u8);
  std::uint8_t* bytes = resident ? pixels.buffer<std::uint8_t>().data() : nullptr;
  const std::vector<std::string> errors = decode_all(files, options, bytes);

  Files kept;
  std::vector<int> labels;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (!errors[i].empty()) {
      if (!options.skip_unreadable) throw Error(errors[i]);
      skipped.push_back(errors[i]);
      continue;
    }
    if (resident && kept.size() < i)
      std::copy_n(bytes + i * image.size(), image.size(), bytes + kept.size() * image.size());
    kept.push_back(files[i]);
    labels.push_back(files[i].label);
    paths.push_back(files[i].path);
  }
  if (kept.empty()) fail("none of a set's {} files can be read; the first is {}", files.size(), errors[0]);
  if (!resident) return Dataset(std::make_shared<const ImagesOnDisk>(std::move(kept), options.format));
  return Dataset(kept.size() == files.size() ? pixels : pixels.rows(0, std::ssize(kept)),
                 Tensor({std::ssize(labels)}, labels));
}

}  // namespace

ImageFolder read_image_folder(const std::filesystem::path& folder, const ImageFolderOptions& options) {
  detail::check_format(options.format);
  const detail::ClassFolders found = detail::list_class_folders(folder, options.classes);
  std::vector<std::filesystem::path> paths;
  std::vector<std::string> skipped;
  const auto read = [&](const Files& files) {
    return files.empty() ? std::nullopt : std::optional(read_set(files, options, paths, skipped));
  };
  ImageFolder images{{found.classes, options.format},
                     *read(found.train),
                     read(found.validation),
                     read(found.test),
                     std::move(paths),
                     std::move(skipped)};
  if (options.progress) {
    print(fmt::format("read {} images of {} classes{}\n", images.files.size(), found.classes.size(),
                      images.skipped.empty() ? "" : fmt::format(", and skipped {}", images.skipped.size())));
  }
  return images;
}

}  // namespace lamina
