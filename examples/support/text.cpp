#include "examples/support/text.hpp"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string_view>
#include <unordered_map>

#include <lamina/core/error.hpp>

namespace support {

using lamina::Error;

Text read_text(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || !std::filesystem::is_regular_file(path)) throw Error(path + ": can't read it as a file");
  if (std::filesystem::file_size(path) > 1 << 30) throw Error(path + ": the text may have at most 1 GiB");
  const std::string contents(std::istreambuf_iterator<char>(file), {});
  if (contents.find('\0') != std::string::npos)
    throw Error(path + ": it holds zero bytes, so it is UTF-16 or not text; save it as UTF-8");

  Text text;
  std::unordered_map<std::string_view, int> tokens;
  std::string_view rest = contents;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  while (!rest.empty()) {
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    // In UTF-8, each byte 10xxxxxx continues a character.
    std::size_t length = 1;
    while (length < rest.size() && (rest[length] & 0xC0) == 0x80) ++length;
    const auto [entry, is_new] = tokens.try_emplace(rest.substr(0, length), static_cast<int>(tokens.size()));
    if (is_new) text.alphabet.emplace_back(entry->first);
    text.tokens.push_back(entry->second);
    rest.remove_prefix(length);
  }
  return text;
}

}  // namespace support
