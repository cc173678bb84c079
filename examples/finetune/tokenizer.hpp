#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace finetune {

/// The byte-level byte-pair encoding of a Hugging Face tokenizer.json, as GPT-2 and SmolLM2 have it.
class Tokenizer {
 public:
  /// Throws if the file asks for any other kind.
  explicit Tokenizer(const std::filesystem::path& path);

  /// `text` is UTF-8. Like the tokenizers package, it drops a byte that has no token.
  std::vector<int> encode(std::string_view text) const;
  std::string decode(const std::vector<int>& tokens) const;

 private:
  struct Merge {
    int rank;
    int token;
  };
  void add_word(std::string_view word, std::vector<int>& tokens) const;

  /// The bytes of each token, and the token of each byte or -1.
  std::unordered_map<int, std::string> bytes_;
  std::array<int, 256> of_byte_{};
  std::map<std::pair<int, int>, Merge> merges_;
  /// Such as "<|endoftext|>", which are found before the text is split.
  std::map<std::string, int, std::greater<>> added_;
  bool splits_digits_ = false;
};

}  // namespace finetune
