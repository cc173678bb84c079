#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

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

/// The JSON library's own conversion would cut any number down to an int.
inline int whole_number(const nlohmann::json& value, const std::string& name, int least = 0) {
  constexpr int most = std::numeric_limits<int>::max();
  if (!value.is_number_integer() || value < least || value > most) {
    throw lamina::Error(name + " must be a whole number from " + std::to_string(least) + " to " +
                        std::to_string(most) + ", not " + value.dump());
  }
  return value;
}

}  // namespace finetune
