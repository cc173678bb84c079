#pragma once

// What stands behind a `Scope`: the tree of a model's layers, and one pass through it.

#include <list>
#include <map>
#include <string>
#include <typeinfo>
#include <vector>

#include <lamina/graph/scope.hpp>

namespace lamina::detail {

struct LayerNode {
  struct Entry {
    std::string name;
    Variable variable;
    bool trained;
    /// What its initializer was given.
    std::uint64_t seed = 0;
  };

  std::string path;
  std::vector<Entry> entries = {};
  std::list<LayerNode> children = {};
  std::map<std::string, std::size_t, std::less<>> entry_named = {};
  std::map<std::string, LayerNode*, std::less<>> child_named = {};
  /// The layer's type and the shapes of its outputs, as of its latest call. The root has neither.
  const std::type_info* type = nullptr;
  std::vector<Shape> outputs = {};

  std::string path_of(std::string_view name) const;
  /// The entry at a dotted path below this node, or null.
  const Entry* find(std::string_view below) const;

  /// Calls `action` with this node and then with each below it, in order of creation.
  template <class Action>
  void visit(const Action& action) const {
    action(*this);
    for (const LayerNode& child : children) child.visit(action);
  }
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

/// What `initializer` gives, which must have the `shape` that it was asked for.
Tensor draw(const Initializer& initializer, const Shape& shape, std::uint64_t seed);

constexpr DType weight_type(Precision precision) {
  return precision == Precision::f64 ? DType::f64 : DType::f32;
}

}  // namespace lamina::detail
