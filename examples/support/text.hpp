#pragma once

#include <string>
#include <vector>

namespace support {

struct Text {
  /// Each distinct character. That of a UTF-8 file may be several bytes, so any choice of them is valid text.
  std::vector<std::string> alphabet;
  /// For each character of the file, its position in `alphabet`.
  std::vector<int> tokens;
};

/// Drops a byte-order mark, and reads CR LF as LF. Throws for a file that isn't text, or is UTF-16.
Text read_text(const std::string& path);

}  // namespace support
