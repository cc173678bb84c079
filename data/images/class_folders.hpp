#pragma once

// Finding the images in a tree that has a folder for each class.

#include <filesystem>
#include <string>
#include <vector>

namespace lamina::detail {

struct LabelledFile {
  std::filesystem::path path;
  int label;
};

/// Each list is in the order of its paths, and empty if there is no such split.
struct ClassFolders {
  std::vector<std::string> classes;
  std::vector<LabelledFile> train = {};
  std::vector<LabelledFile> validation = {};
  std::vector<LabelledFile> test = {};
};

/// Adds the images in `folder` and below it.
void find_images(const std::filesystem::path& folder, int label, std::vector<LabelledFile>& files,
                 int depth = 0);
/// If `classes` is empty, the training set's folders give them.
ClassFolders list_class_folders(const std::filesystem::path& root, const std::vector<std::string>& classes);

}  // namespace lamina::detail
