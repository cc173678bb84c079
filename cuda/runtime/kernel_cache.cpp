#include "cuda/runtime/kernel_cache.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

namespace lamina::detail::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t largest_entry = 256 << 20;

std::optional<fs::path> path_of(const std::string& key) {
  for (const auto& [variable, below] :
       {std::pair("LAMINA_CACHE", ""), {"XDG_CACHE_HOME", "lamina"}, {"HOME", ".cache/lamina"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0')
      return fs::path(folder) / below / fmt::format("{:016x}.kernel", std::hash<std::string>{}(key));
  }
  return std::nullopt;
}

std::string header_of(const std::string& key, std::string_view contents) {
  const auto checksum = crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size());
  return fmt::format("{}\n// {:08x}\n", key, checksum);
}

}  // namespace

std::optional<std::string> find_cached(const std::string& key) {
  const std::optional<fs::path> path = path_of(key);
  std::error_code error;
  const std::uintmax_t size = path ? fs::file_size(*path, error) : 0;
  const std::size_t header_size = header_of(key, "").size();
  if (error || size <= header_size || size > largest_entry) return std::nullopt;
  std::string entry(size, '\0');
  std::ifstream(*path, std::ios::binary).read(entry.data(), static_cast<std::streamsize>(size));
  std::string contents = entry.substr(header_size);
  if (!entry.starts_with(header_of(key, contents))) return std::nullopt;
  return contents;
}

void store_cached(const std::string& key, const std::string& contents) {
  const std::optional<fs::path> path = path_of(key);
  if (!path) return;
  std::error_code ignored;
  fs::create_directories(path->parent_path(), ignored);
  const fs::path draft = fmt::format("{}.{:x}", path->string(), std::random_device{}());
  std::ofstream out(draft, std::ios::binary);
  out << header_of(key, contents) << contents;
  out.close();
  if (out) fs::rename(draft, *path, ignored);
  fs::remove(draft, ignored);
}

}  // namespace lamina::detail::cuda
