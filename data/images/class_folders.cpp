#include "data/images/class_folders.hpp"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "data/tables/table_cells.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr int deepest = 8;

bool is_among(std::string_view name, std::initializer_list<std::string_view> lower_case) {
  return std::ranges::count(lower_case, folded(name)) > 0;
}

/// Formats that can't be decoded count too, so that they give an error rather than go missing.
bool is_image(const fs::path& path) {
  return is_among(path.extension().string(),
                  {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".avif", ".bmp", ".gif", ".heic", ".heif",
                   ".jxl", ".pgm", ".ppm", ".tif", ".tiff", ".webp"});
}

/// The sorted names in a folder, without what systems and tools leave there.
struct Listing {
  Names folders;
  Names images;

  explicit Listing(const fs::path& folder) {
    std::error_code error;
    for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
         at.increment(error)) {
      const std::string name = at->path().filename().string();
      if (name.starts_with('.') || is_among(name, {"__macosx", "__pycache__", "@eadir"})) continue;
      if (std::error_code unreadable; at->is_directory(unreadable)) {
        folders.push_back(name);
      } else if (is_image(at->path())) {
        images.push_back(name);
      }
    }
    if (error) fail("{}: can't list the folder: {}", folder.string(), error.message());
    std::ranges::sort(folders);
    std::ranges::sort(images);
  }
};

/// Unpacking an archive often leaves a lone folder around the real ones.
fs::path unwrapped(fs::path folder, const Names& classes) {
  for (int depth = 0; depth < deepest; ++depth) {
    const Names inside = Listing(folder).folders;
    if (inside.size() != 1 || std::ranges::count(classes, inside[0]) > 0) break;
    if (const Listing lone(folder / inside[0]); lone.folders.empty() || !lone.images.empty()) break;
    folder /= inside[0];
  }
  return folder;
}

/// The folders in `root` that are called one of `names`, in any case and after any prefix such as "seg_".
Names find_split(const fs::path& root, std::initializer_list<std::string_view> names) {
  Names found = Listing(root).folders;
  std::erase_if(found, [&](const std::string& name) {
    return !is_among(name.substr(name.find_last_of("_- ") + 1), names);
  });
  return found;
}

std::vector<LabelledFile> list_split(const fs::path& split, const Names& classes, bool training) {
  std::vector<LabelledFile> files;
  for (const std::string& name : Listing(split).folders) {
    const auto known = std::ranges::find(classes, name);
    if (known == classes.end()) fail("{}: the training set has no such class", (split / name).string());
    const std::size_t before = files.size();
    find_images(split / name, static_cast<int>(known - classes.begin()), files);
    if (training && files.size() == before) fail("{}: it holds no images", (split / name).string());
  }
  if (files.empty()) fail("{}: it needs a folder of images for each class, but has none", split.string());
  return files;
}

}  // namespace

void find_images(const fs::path& folder, int label, std::vector<LabelledFile>& files, int depth) {
  if (depth > deepest)
    fail("{}: folders nest more than {} deep; is a link looping?", folder.string(), deepest);
  const Listing listing(folder);
  for (const std::string& name : listing.images) files.push_back({folder / name, label});
  for (const std::string& name : listing.folders) find_images(folder / name, label, files, depth + 1);
}

ClassFolders list_class_folders(const fs::path& root, const Names& classes) {
  const fs::path top = unwrapped(root, classes);
  const Names train = find_split(top, {"train", "training"});
  const Names validation = find_split(top, {"val", "valid", "validation"});
  const Names test = find_split(top, {"test", "testing"});
  // By itself, "train" is a class like "car".
  const bool is_split = !train.empty() && !(validation.empty() && test.empty());
  const auto folder_of = [&](const Names& split, const Names& known) {
    if (split.size() > 1)
      fail("{}: both {} and {} look like the same split", top.string(), split[0], split[1]);
    return unwrapped(top / split[0], known);
  };

  const fs::path training = is_split ? folder_of(train, classes) : top;
  ClassFolders found{classes.empty() ? Listing(training).folders : classes};
  found.train = list_split(training, found.classes, true);
  const auto held_out = [&](const Names& split) -> std::vector<LabelledFile> {
    // A competition's test set has no classes.
    if (!is_split || split.empty() || Listing(top / split[0]).folders.empty()) return {};
    return list_split(folder_of(split, found.classes), found.classes, false);
  };
  found.validation = held_out(validation);
  found.test = held_out(test);
  return found;
}

}  // namespace lamina::detail
