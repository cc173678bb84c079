#pragma once

// What stands behind a `Scope`: the tree of a model's layers, and one pass through it.

#include <list>
#include <string>
#include <vector>

#include <lamina/graph/scope.hpp>

namespace lamina::detail {

struct LayerNode {
  struct Entry {
    std::string name;
    Variable variable;
    bool trained;
  };

  std::string path;
  std::vector<Entry> entries = {};
  std::list<LayerNode> children = {};

  std::string path_of(std::string_view name) const;
  /// The entry at a dotted path below this node, or null.
  const Entry* find(std::string_view below) const;
};

struct ModelPass {
  const LayerNode& root;
  Device device;
  Precision precision;
  std::int64_t seed;
  /// Starts from the seed and moves on with every draw. As a variable, it keeps the seed out of kernels.
  Variable random_key;
  Mode mode;
  /// Parameters are created only while the model is built.
  bool building;
};

constexpr DType weight_type(Precision precision) {
  return precision == Precision::f64 ? DType::f64 : DType::f32;
}

}  // namespace lamina::detail
