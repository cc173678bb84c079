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

#include "framework/core/fault_word.hpp"
#include "framework/core/small_vector.hpp"
#include "framework/core/types.hpp"
#include "framework/graph/composites.hpp"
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

/// Which argument, variable, result or copy, or the axis of a concatenation or a gather.
struct Position {
  int index;
  bool operator==(const Position&) const = default;
};

/// Combines the axes whose bits are set with `add`, `maximum` or `minimum`. They stay, as size 1.
struct Reduction {
  Fn combine;
  unsigned axes;

  bool reduces(int axis) const { return (axes >> axis & 1U) != 0; }
  /// What it starts from.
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

/// Matrices [..., rows, depth] times [..., depth, columns], with equal batch axes.
struct Matmul {
  Precision precision;
  bool operator==(const Matmul&) const = default;
};

/// The positions of the first `count` elements of each row, once it is sorted. Ties keep their order, and NaN
/// is the largest.
struct Sort {
  std::int64_t count;
  bool descending;
  bool operator==(const Sort&) const = default;
};

/// Its inputs are keys, values and, unless it starts from zeros, a base. In order, each value is added to, or
/// replaces, the entry along `axis` that its key names. Keys broadcast, and a negative one names nothing.
struct Scatter {
  int axis;
  bool adds;
  bool operator==(const Scatter&) const = default;
};

struct Custom {
  CustomOp op;
  /// Whether a real output is filled with NaN before the kernel runs.
  bool poisoned = false;
  /// In the op's own memory: for copies of its first inputs, which it may overwrite, and for its output.
  std::vector<std::byte*> input_homes = {};
  std::byte* output_home = nullptr;
};

using NodeId = int;
struct TracedScan;
struct ClosedScan;

/// A result of a scan while it is traced: the last value of a carry's `node`, or its values in all turns.
struct ScanResult {
  NodeId node;
  bool stacked;
  auto operator<=>(const ScanResult&) const = default;
};

enum class Op : std::uint8_t {
  argument,     // Position
  variable,     // Position
  constant,     // Number
  iota,         // 0, 1, 2, ... along its one axis
  elementwise,  // Fn; the inputs have its shape
  broadcast,    // the input has its rank
  reshape,
  permute,  // the order of the axes
  unfold,   // Window
  fold,     // Window: the adjoint of unfold, which sums what overlaps
  concat,   // Position
  gather,   // Position; the indices have its rank, and broadcast
  reduce,   // Reduction
  result,   // Position: a node is its own first result, and this is a later one of its input
  turn,     // inside a scan's body: a carry, or an entry of an input
  // Each of these takes a kernel of its own.
  contract,   // Contraction
  matmul,     // Matmul
  sort,       // Sort
  scatter,    // Scatter
  custom,     // a shared Custom
  composite,  // Composite
  scan,       // a shared TracedScan with ScanResults, and then a ClosedScan; its own value means nothing
  // Only the planner makes these.
  call,  // Position: a kernel that the target chose
  copy,  // Position: a tensor that is needed in a second place or layout
};

enum class Phase : std::uint8_t { forward, backward };

/// Where in the user's program a node comes from.
struct Site {
  /// A layer's path, "data", "loss", "optimizer", "ranks" or nothing.
  std::string layer;
  Phase phase = Phase::forward;
  /// Which call of a block that the backward pass computes again, or 0.
  int recomputed = 0;
  auto operator<=>(const Site&) const = default;
};

using NodeIds = SmallVector<NodeId, 3>;
using Attribute =
    std::variant<std::monostate, Fn, Number, Position, Reduction, Window, Contraction, Matmul, Sort, Scatter,
                 Composite, std::vector<int>, std::shared_ptr<const Custom>,
                 std::shared_ptr<const TracedScan>, ScanResult, std::shared_ptr<const ClosedScan>>;
/// Gives the gradient for input `which`, from the node's own value and the gradient that reached it.
/// `Value()` stands for none.
using Backward = std::function<Value(Value upstream, Value result, int which)>;

struct Node {
  Op op;
  DType dtype;
  Shape shape;
  NodeIds inputs = {};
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
  bool is_view() const {
    return op == Op::reshape || op == Op::permute || op == Op::broadcast || op == Op::unfold;
  }
  bool needs_kernel() const { return op >= Op::contract && op <= Op::scan; }
  std::int64_t bytes() const { return shape.size() * static_cast<std::int64_t>(size_of(dtype)); }
};

/// Equal for nodes that compute the same.
std::int64_t hash_of(const Node& node);

struct Output {
  enum class Kind : std::uint8_t { result, assignment, fault };
  Kind kind;
  NodeId node;
  /// Which result or variable.
  int index = 0;
};

class Graph {
 public:
  std::deque<Variable> variables;
  std::vector<Output> outputs;
  std::vector<Site> origins{Site{}};
  /// What the fault output can report.
  std::vector<IndexCheck> checks;

  /// References to nodes stay valid.
  NodeId add(Node node);
  Node& operator[](NodeId id) { return chunks_[id / chunk_size][id % chunk_size]; }
  const Node& operator[](NodeId id) const { return chunks_[id / chunk_size][id % chunk_size]; }
  int size() const {
    return chunks_.empty() ? 0 : static_cast<int>((chunks_.size() - 1) * chunk_size + chunks_.back().size());
  }
  /// Whether each node is an output or leads to one.
  std::vector<bool> live() const;
  /// For a composite or a later result of one: the same in other ops.
  std::optional<NodeId> decomposition(NodeId id) const;
  /// Those of a contraction, a matmul or a closed scan, else 0.
  double flops(const Node& node) const;

 private:
  static constexpr std::size_t chunk_size = 256;
  std::vector<std::vector<Node>> chunks_;
};

/// A scan whose body is a graph of its own. There, a variable or an argument has the number of the scan's
/// input that it stands for. Carries are assigned, and the results are those to stack and then any condition
/// to stop on. The scan's later results are the carries and then the stacked ones.
struct ClosedScan {
  Graph body;
  std::int64_t turns;
  bool reverse;
  /// The inputs are the carries, the invariants, those of which each turn takes an entry, and any count.
  int carries = 0;
  int invariants = 0;
  int sliced = 0;
  bool is_counted = false;
  int stacked = 0;
  bool stops = false;
};

}  // namespace lamina::detail
