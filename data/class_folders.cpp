#include "data/class_folders.hpp"

#include <algorithm>
#include <array>

#include "data/image_file.hpp"
#include "data/parallel.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

namespace fs = std::filesystem;

std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    if (!at->path().filename().string().starts_with('.')) entries.push_back(*at);
  }
  if (error) fail("{}: can't list the folder: {}", folder.string(), error.message());
  std::ranges::sort(entries, {},
                    [](const auto& entry) -> const std::string& { return entry.path().native(); });
  return entries;
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code unreadable;
  return entry.is_directory(unreadable);
}

/// Formats that can't be decoded count too, so that they give an error rather than go missing.
bool is_image(const fs::path& path) {
  constexpr std::array endings{".jpg", ".jpeg", ".jfif", ".png", ".avif", ".bmp",
                               ".gif", ".heic", ".ppm",  ".tif", ".tiff", ".webp"};
  std::string ending = path.extension().string();
  for (char& letter : ending) letter = letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  return std::ranges::count(endings, ending) > 0;
}

void find_images(const fs::path& folder, std::vector<fs::path>& files, int depth = 0) {
  constexpr int deepest = 8;
  if (depth > deepest)
    fail("{}: folders nest more than {} deep; is a link looping?", folder.string(), deepest);
  for (const fs::directory_entry& entry : visible_entries(folder)) {
    if (is_folder(entry)) {
      find_images(entry.path(), files, depth + 1);
    } else if (is_image(entry.path())) {
      files.push_back(entry.path());
    }
  }
}

}  // namespace

std::vector<std::string> class_names(const fs::path& split) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : visible_entries(split)) {
    if (is_folder(entry)) names.push_back(entry.path().filename().string());
  }
  if (names.empty()) fail("{}: it needs a folder of images for each class, but has none", split.string());
  return names;
}

LabelledImages read_class_folders(const fs::path& split, const std::vector<std::string>& classes, int height,
                                  int width) {
  std::vector<fs::path> files;
  std::vector<int> labels;
  for (const std::string& name : class_names(split)) {
    const fs::path folder = split / name;
    const auto known = std::ranges::find(classes, name);
    if (known == classes.end()) fail("{}: the training set has no such class", folder.string());
    find_images(folder, files);
    if (files.size() == labels.size()) fail("{}: it holds no JPEG or PNG images", folder.string());
    labels.resize(files.size(), static_cast<int>(known - classes.begin()));
  }
  const Shape image{3, height, width};
  const Tensor pixels = Tensor::empty(image.inserted(0, std::ssize(files)), DType::u8);
  std::uint8_t* bytes = pixels.buffer<std::uint8_t>().data();
  for_ranges(std::ssize(files), [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i)
      read_rgb_image(files[i], height, width, bytes + i * image.size());
  });
  return {pixels, Tensor({std::ssize(labels)}, labels)};
}

}  // namespace lamina::detail
