#pragma once

#include <array>
#include <map>
#include <string>

#include <lamina/graph/value.hpp>
#include <lamina/graph/variable.hpp>

namespace lamina::detail {

/// What is behind a `KeyValueCache`.
struct CacheState {
  std::int64_t capacity;
  /// i32 [batch].
  Variable lengths;
  /// The keys and the values [batch, capacity, heads, width], by a layer's path and the number of its call.
  std::map<std::pair<std::string, int>, std::array<Variable, 2>> entries = {};
};

/// A pass of a model through a cache, while it is traced.
struct CachePass {
  CacheState* cache;
  /// Those of the new tokens, [batch, steps], which are within the capacity.
  Value positions;
  std::map<std::string, int> calls = {};
};

}  // namespace lamina::detail
