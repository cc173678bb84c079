#include "data/tables/csv.hpp"

#include <csv.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "data/tables/table_cells.hpp"
#include "framework/files/file.hpp"

namespace lamina::detail {
namespace {

constexpr std::size_t max_file_bytes = 500'000'000;
constexpr std::size_t max_cell_bytes = 65'536;
constexpr std::size_t max_cells = 50'000'000;

std::optional<std::string> to_utf8(std::string& bytes, const char* encoding) {
  const iconv_t opened = iconv_open("UTF-8", encoding);
  if (opened == reinterpret_cast<iconv_t>(-1)) fail("this system's iconv can't read {}", encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text;
  std::array<char, 4096> chunk;
  char* in = bytes.data();
  for (std::size_t left = bytes.size(); left > 0;) {
    char* out = chunk.data();
    std::size_t room = chunk.size();
    iconv(converter.get(), &in, &left, &out, &room);
    if (out == chunk.data() && left > 0) return std::nullopt;
    text.append(chunk.data(), out);
  }
  return text;
}

/// The file as UTF-8 without a byte-order mark, each line ending in "\n".
std::string read_text(const std::filesystem::path& path) {
  InputFile file(path);
  if (file.remaining() > max_file_bytes) fail("a table may have at most {} bytes", max_file_bytes);
  std::string bytes = file.read_text(file.remaining());
  const bool wide = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::optional<std::string> decoded = to_utf8(bytes, wide ? "UTF-16" : "UTF-8");
  if (!decoded && !wide && !bytes.starts_with("\ufeff")) decoded = to_utf8(bytes, "WINDOWS-1252");
  if (!decoded || decoded->find('\0') != std::string::npos) {
    fail("this isn't text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark: save it as CSV in UTF-8");
  }
  std::string text = std::move(*decoded);
  while (text.starts_with("\ufeff")) text.erase(0, 3);
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  if (!text.ends_with('\n')) text += '\n';
  return text;
}

/// libcsv is fed at most a line at a time, to count lines and to check limits outside its callbacks.
class Parser {
 public:
  Parser(char separator, std::int64_t line) : line_(line), row_{line} {
    csv_init(&parser_, 0);
    csv_set_delim(&parser_, separator);
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() { csv_free(&parser_); }

  void parse(std::string_view text, std::size_t enough_rows) {
    while (!text.empty() && rows.size() < enough_rows) {
      std::string_view piece = text.substr(0, 4096);
      piece = piece.substr(0, std::min(piece.find('\n'), piece.size() - 1) + 1);
      piece = piece.substr(0, piece.find('"', 1));
      text.remove_prefix(piece.size());
      // Inside an unquoted cell, as in 36" screen, a quote is a letter like any other.
      const bool is_letter = piece[0] == '"' && parser_.quoted == 0 && parser_.entry_pos > 0;
      csv_set_opts(&parser_, (is_letter ? 0 : CSV_STRICT) | CSV_STRICT_FINI | CSV_REPALL_NL);
      line_ += piece.ends_with('\n');
      if (csv_parse(&parser_, piece.data(), piece.size(), end_cell, end_row, this) != piece.size()) {
        refuse("a quote is out of place: quote the whole cell, and double the quotes inside it");
      }
      // The buffer grows in blocks, so it is a little longer than its cell.
      if (longest_ > max_cell_bytes || csv_get_buffer_size(&parser_) > 2 * max_cell_bytes) {
        refuse(fmt::format("a cell has more than {} bytes, or its quote is never closed", max_cell_bytes));
      }
      if (widest_ > max_table_columns) refuse(fmt::format("there are over {} columns", max_table_columns));
      if (cells_ > max_cells) refuse(fmt::format("there are over {} cells", max_cells));
      if (text.empty() && csv_fini(&parser_, end_cell, end_row, this) != 0) refuse("a quote is never closed");
      latest_line_ = row_.line;
    }
  }

  std::vector<Record> rows;

 private:
  [[noreturn]] void refuse(std::string_view cause) const { fail("line {}: {}", latest_line_, cause); }

  static void end_cell(void* bytes, std::size_t size, void* parser) {
    Parser& self = *static_cast<Parser*>(parser);
    self.row_.cells.emplace_back(trimmed({static_cast<const char*>(bytes), size}));
    self.longest_ = std::max(self.longest_, size);
    self.widest_ = std::max(self.widest_, self.row_.cells.size());
    ++self.cells_;
  }
  static void end_row(int /*letter*/, void* parser) {
    Parser& self = *static_cast<Parser*>(parser);
    Record row = std::exchange(self.row_, {self.line_});
    if (row.extent() > 0) self.rows.push_back(std::move(row));
  }

  csv_parser parser_ = {};
  std::int64_t line_;
  Record row_;
  /// Where the row starts that the current piece belongs to.
  std::int64_t latest_line_ = line_;
  std::size_t longest_ = 0;
  std::size_t widest_ = 0;
  std::size_t cells_ = 0;
};

/// A separator, or where `gap` is positive, a tab or a run of so many spaces.
struct Separator {
  char letter;
  std::size_t gap = 0;
};

/// With a tab for each gap outside quotes, and none at the start of a line.
std::string with_tabs(std::string_view text, std::size_t gap) {
  std::string result;
  for (bool quoted = false; !text.empty();) {
    const std::string_view run = text.substr(0, quoted ? 0 : text.find_first_not_of(" \t"));
    const bool starts_cell = result.empty() || result.back() == '\n' || result.back() == '\t';
    if (run.size() >= gap || run.find('\t') != std::string::npos) {
      if (!starts_cell) result += '\t';
      text.remove_prefix(run.size());
      continue;
    }
    if (text[0] == '"' && (quoted || starts_cell || result.back() == '"')) quoted = !quoted;
    result += text[0];
    text.remove_prefix(1);
  }
  return result;
}

std::vector<Record> first_rows(std::string_view text, Separator separator) {
  Parser parser(separator.gap > 0 ? '\t' : separator.letter, 1);
  try {
    parser.parse(separator.gap > 0 ? with_tabs(text.substr(0, 1 << 20), separator.gap) : text, 100);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the rows before the fault still count
  }
  return std::move(parser.rows);
}

/// The separator that gives the most of the first rows one width. The earlier wins a tie: a comma comes late,
/// since decimal commas can be just as regular, and spaces come first only where some are there to align
/// columns.
Separator find_separator(std::string_view text, const std::vector<Separator>& candidates) {
  Separator best = candidates.back();
  int most = 0;
  for (const Separator separator : candidates) {
    std::map<std::size_t, int> widths;
    for (const Record& row : first_rows(text, separator)) {
      const auto is_padded = [](const std::string& cell) {
        return !cell.empty() &&
               std::string{cell.front(), cell.back()}.find_first_of(",;|") != std::string::npos;
      };
      if (row.extent() < 2 || (separator.gap > 0 && std::ranges::any_of(row.cells, is_padded))) continue;
      if (++widths[separator.gap > 0 ? row.extent() : row.cells.size()] > most) ++most, best = separator;
    }
  }
  return best;
}

/// As numpy.savetxt writes: below the first row there are only numbers between spaces. A space follows one
/// that has a point, so they don't group one number's thousands.
bool has_spaced_reals(std::string_view text) {
  const std::vector<Record> rows = first_rows(text, {' ', 1});
  bool found = false;
  for (std::size_t row = 1; row < rows.size(); ++row) {
    for (std::size_t column = 0; const std::string& cell : rows[row].cells) {
      double number = 0;
      if (std::from_chars(cell.data(), cell.data() + cell.size(), number).ptr != cell.data() + cell.size())
        return false;
      found = (++column < rows[row].extent() && cell.find('.') != std::string::npos) || found;
    }
  }
  return found && text.find('\t') == std::string::npos;
}

}  // namespace

std::size_t Record::extent() const {
  return cells.rend() - std::find_if(cells.rbegin(), cells.rend(), [](auto& cell) { return !cell.empty(); });
}

Records read_records(const std::filesystem::path& path, const ReadTableOptions& options) {
  const std::string whole = read_text(path);
  std::string_view text = whole;
  std::int64_t line = 1;
  std::optional<char> separator = options.separator;
  // Excel's hint, which may be quoted.
  const std::string_view hint = text.substr(text.starts_with('"'), 5);
  const bool hinted = hint.size() == 5 && folded(hint.substr(0, 4)) == "sep=";
  if (hinted && !separator) separator = hint[4];
  for (; line <= std::max<std::int64_t>(options.skip_lines, hinted) && !text.empty(); ++line) {
    text.remove_prefix(text.find('\n') + 1);
  }
  std::vector<Separator> candidates{{'\t'}, {';'}, {'|'}, {','}};
  if (text.substr(0, 4096).find("  ") != std::string::npos || has_spaced_reals(text))
    candidates.insert(candidates.begin(), {{' ', 1}, {' ', 2}});
  if (separator) candidates = {{*separator}};
  if (separator == ' ') candidates.insert(candidates.end(), {{' ', 1}, {' ', 2}});
  const Separator found = candidates.size() > 1 ? find_separator(text, candidates) : candidates[0];
  Parser parser(found.gap > 0 ? '\t' : found.letter, line);
  parser.parse(found.gap > 0 ? with_tabs(text, found.gap) : text, max_cells + 1);
  return {found.letter, std::move(parser.rows)};
}

}  // namespace lamina::detail
