#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace lamina::test {

/// One of our parsers. Whatever the bytes, it must return or throw an `Error`.
struct FuzzTarget {
  /// Good inputs to start from.
  std::function<std::vector<std::string>()> seeds;
  /// Parses, and puts the result to use.
  std::function<void(const std::string& bytes)> run;
};

const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace lamina::test
