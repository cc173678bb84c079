#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lamina {

/// Cells as UTF-8 text, from a file or written out: `Table{{"age", "town"}, {{"31", "Oslo"}}}`.
struct Table {
  /// Empty where there is no header. The columns are then called "1", "2" and so on.
  std::vector<std::string> columns = {};
  std::vector<std::vector<std::string>> rows = {};
  /// The decimal mark of its numbers: '.' or ','.
  char decimal = '.';
  /// For messages: the file, and the line on which each row starts.
  std::string file = {};
  std::vector<std::int64_t> lines = {};
};

/// What is left unset is worked out from the file. Where that would be a guess, reading throws.
struct ReadTableOptions {
  std::optional<char> separator = std::nullopt;
  std::optional<char> decimal = std::nullopt;
  std::optional<bool> header = std::nullopt;
  /// Lines to pass over at the top. Titles of a single cell are passed over anyway.
  std::int64_t skip_lines = 0;
};

/// Reads CSV or TSV in UTF-8, UTF-16 or Windows-1252.
Table read_table(const std::filesystem::path& path, const ReadTableOptions& options = {});

/// Replaces `path` atomically with CSV, separated by semicolons if the decimal mark is a comma. Text is
/// quoted, and gets an apostrophe in front where a spreadsheet would take it for a formula.
void write_table(const std::filesystem::path& path, const Table& table);

}  // namespace lamina
