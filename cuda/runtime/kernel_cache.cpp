#include "cuda/runtime/kernel_cache.hpp"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t largest_entry = 256 << 20;

std::optional<fs::path> cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("LAMINA_CACHE", ""), {"XDG_CACHE_HOME", "lamina"}, {"HOME", ".cache/lamina"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return fs::path(folder) / below;
  }
  return std::nullopt;
}

std::optional<fs::path> path_of(const std::string& key) {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return std::nullopt;
  return *folder / fmt::format("{:016x}.kernel", std::hash<std::string>{}(key));
}

std::uintmax_t cache_limit() {
  const char* const setting = std::getenv("LAMINA_CACHE_MB");
  const std::string_view text = setting != nullptr && *setting != '\0' ? setting : "1000";
  std::uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), megabytes);
  if (error != std::errc() || end != text.end())
    fail("LAMINA_CACHE_MB must be a whole number, not \"{}\"", text);
  return megabytes * std::uintmax_t{1'000'000};
}

struct CacheFile {
  fs::file_time_type used;
  std::uintmax_t bytes;
  fs::path path;
};

/// Entries and drafts, the one used last first. The folder may hold a user's files too.
std::vector<CacheFile> files_in(const fs::path& folder) {
  std::vector<CacheFile> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); at != fs::directory_iterator(); at.increment(error)) {
    const std::string name = at->path().filename();
    if (name.find_first_not_of("0123456789abcdef") != 16 || name.compare(16, 7, ".kernel") != 0) continue;
    const CacheFile file{at->last_write_time(error), at->file_size(error), at->path()};
    if (!error) files.push_back(file);
  }
  std::ranges::sort(files, std::greater{}, &CacheFile::used);
  return files;
}

/// Listing the folder takes time, so that is done at the first write and then after each 16th of the limit.
void evict(const fs::path& folder, std::uintmax_t written) {
  static std::atomic<std::uintmax_t> unchecked = std::uintmax_t{1} << 60;
  const std::uintmax_t limit = cache_limit();
  if (unchecked.fetch_add(written) + written < limit / 16) return;
  unchecked = 0;
  std::error_code ignored;
  for (std::uintmax_t total = limit / 16; const CacheFile& file : files_in(folder)) {
    total += file.bytes;
    if (total > limit) fs::remove(file.path, ignored);
  }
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
  fs::last_write_time(*path, fs::file_time_type::clock::now(), error);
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
  evict(path->parent_path(), key.size() + contents.size());
}

std::string describe_cache() {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return "none, as LAMINA_CACHE, XDG_CACHE_HOME and HOME are unset";
  std::uintmax_t total = 0;
  for (const CacheFile& file : files_in(*folder)) total += file.bytes;
  const bool is_locked = ::access(folder->c_str(), W_OK) != 0 && errno != ENOENT;
  return fmt::format("{} of {} MB, in {}{}", total / 1'000'000, cache_limit() / 1'000'000, folder->string(),
                     is_locked ? ", which can't be written" : "");
}

}  // namespace lamina::detail::cuda
