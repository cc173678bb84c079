#pragma once

// Images sorted into one folder for each class. Names that start with a dot are ignored.

#include <filesystem>
#include <string>
#include <vector>

#include "data/standardiser.hpp"

namespace lamina::detail {

/// The names of the folders in `split`, sorted.
std::vector<std::string> class_names(const std::filesystem::path& split);

/// The RGB images in `split`, in the order of their paths. A label is a position in `classes`.
LabelledImages read_class_folders(const std::filesystem::path& split, const std::vector<std::string>& classes,
                                  int height, int width);

}  // namespace lamina::detail
