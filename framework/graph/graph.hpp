#pragma once

// A traced step: pure nodes in the order of their creation. State enters by reading a variable and
// leaves by assigning it.

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <lamina/graph/custom_op.hpp>
#include <lamina/graph/variable.hpp>

#include "framework/graph/im2col_layout.hpp"

namespace lamina::detail {

enum class Fn : std::uint8_t {
#define LAMINA_ENUMERATOR(name, arity, cost) name,
  LAMINA_FUNCTIONS(LAMINA_ENUMERATOR)
#undef LAMINA_ENUMERATOR
};

struct FnInfo {
  const char* name;
  int arity;
  int cost;
};

constexpr FnInfo info(Fn function) {
#define LAMINA_INFO(name, arity, cost) FnInfo{#name, arity, cost},
  constexpr std::array table{LAMINA_FUNCTIONS(LAMINA_INFO)};
#undef LAMINA_INFO
  return table.at(static_cast<std::size_t>(function));
}

/// A constant's value: `real` for the real types and `integer` for the others.
struct Number {
  double real = 0;
  std::int64_t integer = 0;

  /// Rounded to `dtype`.
  static Number of(double value, DType dtype);
  Number converted(DType from, DType to) const;
  bool operator==(const Number& other) const;
};

/// Which argument or variable, which axis of a concatenation or gather, or which copy.
struct Position {
  int index;
  bool operator==(const Position&) const = default;
};

/// Folds the axes whose bits are set with `add`, `maximum` or `minimum`. They stay, as size 1.
struct Reduction {
  Fn combine;
  unsigned axes;

  bool reduces(int axis) const { return (axes >> axis & 1U) != 0; }
  /// What the fold starts from.
  Number identity(DType dtype) const;
  bool operator==(const Reduction&) const = default;
};

/// Slides along `axis`: entry `o` and the new last axis `t` view `o * stride + t * dilation - before`,
/// or `fill` outside. With one tap it is a slice or a padding.
struct Window {
  int axis = 0;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  double fill = 0;

  bool stays_inside(const Shape& input, const Shape& windows) const {
    return before <= 0 && (windows[axis] - 1) * stride + (kernel - 1) * dilation - before < input[axis];
  }
  bool operator==(const Window&) const = default;
};

/// A convolution ties three tensors together, and any one follows from the other two: the output is the
/// forward pass, the input the data gradient and the filter the weight gradient.
enum class Role : std::uint8_t { input, filter, output };

/// Its node's inputs are the two other roles, in the order above.
struct Contraction {
  Im2colLayout layout;
  Role result;
  Precision precision;

  Role operand(int which) const {
    return static_cast<Role>(which + (which >= static_cast<int>(result) ? 1 : 0));
  }
  double flops() const {
    return 2.0 * static_cast<double>(layout.rows()) * static_cast<double>(layout.columns()) * layout.filters;
  }
  bool operator==(const Contraction&) const = default;
};

/// One pass of self-attention as a single bf16 kernel. The forward pass reads the packed queries, keys and
/// values, and its by-product is each query's log-sum-exp [batch, heads, length]. The backward pass reads
/// those two, the upstream gradient, and the sums of that times the output. Both then read the keys' mask
/// [batch, length] and dropout's random key, if they have them.
struct Attention {
  std::int64_t batch, length, heads, width;
  bool causal;
  bool masked;
  double dropout;
  bool backward = false;
  /// Of a larger batch, which dropout counts its numbers through.
  std::int64_t first_sample = 0;
};

struct Custom {
  Custom(CustomOp op, bool poisoned, std::optional<Attention> attention = std::nullopt)
      : op(std::move(op)), poisoned(poisoned), attention(attention) {}

  CustomOp op;
  /// Whether a real output is filled with NaN before the kernel runs.
  bool poisoned;
  /// If set, the backend has the kernel.
  std::optional<Attention> attention;
  /// Places in the op's own memory: for copies of its first inputs, which it may overwrite, and for its
  /// output.
  std::vector<std::byte*> input_homes;
  std::byte* output_home = nullptr;
};

enum class Op : std::uint8_t {
  argument,     // Position
  variable,     // Position
  constant,     // Number
  iota,         // 0, 1, 2, ... along its one axis
  elementwise,  // Fn; the inputs have its shape
  broadcast,    // the input has its rank
  reshape,
  permute,    // the order of the axes
  unfold,     // Window
  fold,       // Window: the adjoint of unfold, which sums what overlaps
  concat,     // Position
  gather,     // Position; the indices have its rank, and broadcast
  reduce,     // Reduction
  contract,   // Contraction
  custom,     // a shared Custom
  byproduct,  // the second result of its input, a custom op
  either,     // the second input, a custom op, if the backend has its kernel; else the first, its equal
  copy,       // Position; made by the plan, for a tensor that is needed in a second place or layout
};

using NodeId = int;
using Attribute = std::variant<std::monostate, Fn, Number, Position, Reduction, Window, Contraction,
                               std::vector<int>, std::shared_ptr<const Custom>>;
/// Gives the gradient for input `which`, from the node's own value and the gradient that reached it.
using Backward = std::function<Value(Value upstream, Value result, int which)>;

struct Node {
  Op op;
  DType dtype;
  Shape shape;
  std::vector<NodeId> inputs = {};
  Attribute attribute = {};
  /// Empty where no gradient flows.
  Backward backward = {};
  /// A number, which takes the type of what it meets.
  bool weak = false;
  /// The layer that made it, as a position in `Graph::origins`.
  int origin = 0;

  template <class T>
  const T& as() const {
    return std::get<T>(attribute);
  }
  bool is(Fn function) const { return op == Op::elementwise && as<Fn>() == function; }
  std::int64_t bytes() const { return shape.size() * static_cast<std::int64_t>(size_of(dtype)); }
};

struct Output {
  enum class Kind : std::uint8_t { result, assignment, fault };
  Kind kind;
  NodeId node;
  /// Which result or variable.
  int index = 0;
};

struct Graph {
  std::deque<Node> nodes;
  std::vector<Variable> variables;
  std::vector<Output> outputs;
  std::vector<std::string> origins{""};

  const Node& operator[](NodeId id) const { return nodes[id]; }
  int size() const { return static_cast<int>(nodes.size()); }
};

}  // namespace lamina::detail
