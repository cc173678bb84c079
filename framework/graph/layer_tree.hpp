#pragma once

// What stands behind a `Scope`: the tree of a model's layers, and one pass through it.

#include <list>
#include <map>
#include <optional>
#include <string>
#include <typeinfo>
#include <vector>

#include <lamina/graph/scope.hpp>

#include "framework/core/types.hpp"

namespace lamina::detail {

struct LayerNode {
  struct Entry {
    std::string name;
    Variable variable;
    bool trained;
    /// What its initializer was given.
    std::uint64_t seed = 0;
    /// Its initializer has yet to run, as it needn't if a file has the values.
    bool blank = false;
    /// Set for a quantised weight, whose variable holds bytes.
    std::optional<Variable> scales = std::nullopt;
  };

  std::string path;
  std::vector<Entry> entries = {};
  std::list<LayerNode> children = {};
  std::map<std::string, std::size_t, std::less<>> entry_named = {};
  std::map<std::string, LayerNode*, std::less<>> child_named = {};
  /// The layer's type and the shapes of its outputs, as of its latest call. The root has neither, nor
  /// has a level in the middle of a dotted name.
  const std::type_info* type = nullptr;
  std::vector<Shape> outputs = {};

  std::string path_of(std::string_view name) const;
  /// The node at a dotted path below this one. It is made if it is missing.
  LayerNode& descend(std::string_view below);
  /// Invalidates the references to this node's entries.
  Entry& add(Entry entry);
  /// The entry at a dotted path below this node, or null.
  const Entry* find(std::string_view below) const;

  /// Calls `action` with this node and then with each below it, in order of creation.
  template <class Action>
  void visit(const Action& action) const {
    action(*this);
    for (const LayerNode& child : children) child.visit(action);
  }
};

/// Whether the parameter's initializer is to run.
using Draws = std::function<bool(const Variable&)>;

struct ModelPass {
  const LayerNode& root;
  Device device;
  Precision precision;
  std::int64_t seed;
  /// Starts from the seed and moves on with every draw. As a variable, it keeps the seed out of kernels.
  Variable random_key;
  Mode mode;
  /// Null but while the model is built, when parameters are created.
  const Draws* building;
};

/// What `initializer` gives, which must have the `shape` that it was asked for.
Tensor draw(const Initializer& initializer, const Shape& shape, std::uint64_t seed);

constexpr DType weight_type(Precision precision) { return sum_type(precision); }

}  // namespace lamina::detail
