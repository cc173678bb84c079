#include "examples/finetune/tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "examples/finetune/json_file.hpp"

namespace finetune {
namespace {

using lamina::Error;
using nlohmann::json;
using Visit = std::function<void(std::string_view)>;

class Pattern {
 public:
  explicit Pattern(const std::string& text) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), PCRE2_UTF | PCRE2_UCP,
                              &error, &offset, nullptr),
                pcre2_code_free);
    if (!code_) throw Error("can't compile the pattern " + text);
  }

  /// Visits each match, and each stretch between them.
  void split(std::string_view text, const Visit& visit) const {
    const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const PCRE2_SIZE* const found = pcre2_get_ovector_pointer(match.get());
    for (std::size_t done = 0; done < text.size(); done = found[1]) {
      // The first search checks the whole text.
      const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                     done, done > 0 ? PCRE2_NO_UTF_CHECK : 0, match.get(), nullptr);
      if (status == PCRE2_ERROR_NOMATCH) return visit(text.substr(done));
      if (status < 0) throw Error("the text isn't UTF-8");
      if (found[0] > done) visit(text.substr(done, found[0] - done));
      visit(text.substr(found[0], found[1] - found[0]));
    }
  }

 private:
  std::shared_ptr<pcre2_code> code_;
};

/// The file shows each byte as a character: a visible one as itself, and the others as U+0100 and on.
std::string bytes_shown_as(const std::string& token) {
  static const std::map<int, char> of_character = [] {
    std::map<int, char> all;
    for (int byte = 0, next = 256; byte < 256; ++byte)
      all[byte <= ' ' || (byte >= 127 && byte <= 160) || byte == 173 ? next++ : byte] =
          static_cast<char>(byte);
    return all;
  }();
  std::string bytes;
  for (std::size_t at = 0; at < token.size(); ++at) {
    const int first = static_cast<unsigned char>(token[at]);
    const auto found = of_character.find(first < 128 ? first : (first - 0xc0) << 6 | (token[++at] & 63));
    if (found == of_character.end()) return token;  // an added token is plain text
    bytes += found->second;
  }
  return bytes;
}

/// Throws for what this tokenizer doesn't do. Returns whether each digit is a word.
bool check_kind(const json& file) {
  const json& first = file.at("pre_tokenizer");
  const json steps = first.at("type") == "Sequence" ? first.at("pretokenizers") : json::array({first});
  const bool splits_digits =
      steps.size() == 2 && steps[0].at("type") == "Digits" && steps[0].at("individual_digits") == true;
  const auto is_plain = [](const json& token) {
    return !token.value("lstrip", false) && !token.value("rstrip", false) &&
           !token.value("single_word", false) && token.at("content") != "";
  };
  const json& model = file.at("model");
  if (steps.size() != (splits_digits ? 2 : 1) || steps.back().at("type") != "ByteLevel" ||
      steps.back().value("add_prefix_space", false) || !steps.back().value("use_regex", true) ||
      !file.value("normalizer", json()).is_null() || model.value("type", "BPE") != "BPE" ||
      model.value("ignore_merges", false) || !std::ranges::all_of(file.at("added_tokens"), is_plain))
    throw Error("only the byte-level byte-pair encoding of GPT-2 and SmolLM2 is known");
  return splits_digits;
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& path) {
  of_byte_.fill(-1);
  with_json(path, [&](const json& file) {
    splits_digits_ = check_kind(file);
    std::unordered_map<std::string, int> vocabulary;
    for (const auto& [shown, id] : file.at("model").at("vocab").items()) {
      const int token = vocabulary[shown] = whole_number(id, "a token's id");
      const std::string& bytes = bytes_[token] = bytes_shown_as(shown);
      if (bytes.size() == 1) of_byte_.at(static_cast<unsigned char>(bytes[0])) = token;
    }
    for (int rank = 0; const json& merge : file.at("model").at("merges")) {
      const std::string both = merge.is_string()
                                   ? merge.get<std::string>()
                                   : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
      const std::string left = both.substr(0, both.find(' ')), right = both.substr(both.find(' ') + 1);
      merges_[{vocabulary.at(left), vocabulary.at(right)}] = {rank++, vocabulary.at(left + right)};
    }
    for (const json& added : file.at("added_tokens")) {
      const int token = whole_number(added.at("id"), "a token's id");
      added_[bytes_[token] = added.at("content")] = token;
    }
  });
}

std::vector<int> Tokenizer::encode(std::string_view text) const {
  static const Pattern words(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
  static const Pattern digits(R"(\p{N})");
  // In descending order, a token comes before its prefixes.
  std::string any_added = "(?!)";
  for (const auto& [content, token] : added_) any_added += "|\\Q" + content + "\\E";
  std::vector<int> tokens;
  const Visit add_words = [&](std::string_view part) {
    words.split(part, [&](std::string_view word) { add_word(word, tokens); });
  };
  Pattern(any_added).split(text, [&](std::string_view part) {
    if (const auto added = added_.find(part); added != added_.end()) return tokens.push_back(added->second);
    splits_digits_ ? digits.split(part, add_words) : add_words(part);
  });
  return tokens;
}

void Tokenizer::add_word(std::string_view word, std::vector<int>& tokens) const {
  std::vector<int> parts;
  for (const unsigned char byte : word) parts.push_back(of_byte_.at(byte));
  std::erase(parts, -1);
  while (true) {
    auto best = merges_.end();
    for (std::size_t at = 1; at < parts.size(); ++at) {
      const auto merge = merges_.find({parts[at - 1], parts[at]});
      if (merge != merges_.end() && (best == merges_.end() || merge->second.rank < best->second.rank))
        best = merge;
    }
    if (best == merges_.end()) break;
    for (std::size_t at = 1; at < parts.size(); ++at) {
      if (best->first == std::pair(parts[at - 1], parts[at]))
        parts[at - 1] = best->second.token, parts[at] = -1;
    }
    std::erase(parts, -1);
  }
  tokens.insert(tokens.end(), parts.begin(), parts.end());
}

std::string Tokenizer::decode(const std::vector<int>& tokens) const {
  std::string text;
  for (const int token : tokens) text += bytes_.contains(token) ? bytes_.at(token) : "";
  // Tokens may end in the middle of a character, which the JSON writer replaces.
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace finetune
