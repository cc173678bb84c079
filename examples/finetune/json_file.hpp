#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>

#include <lamina/core/error.hpp>

namespace finetune {

/// Calls `use` with the file's contents, and names the file in any error.
template <class Use>
auto with_json(const std::filesystem::path& path, const Use& use) try {
  std::ifstream file(path);
  if (!file) throw lamina::Error("can't open");
  return use(nlohmann::json::parse(file));
} catch (const std::exception& error) {
  throw lamina::Error(path.string() + ": " + error.what());
}

}  // namespace finetune
