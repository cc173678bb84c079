#pragma once

// A composite is an op that keeps its name beside its decomposition into other ops. A backend may run a
// kernel for it, and otherwise the planner puts the decomposition in its place.

#include <array>
#include <cstdint>
#include <variant>

namespace lamina::detail {

/// Self-attention in halves. The operands are the packed queries, keys and values [batch, length, 3, heads,
/// width]; if `masked`, the keys that may be seen [batch, length]; and with dropout, the random key and each
/// sample's number. The results are the output [batch, length, heads, width] and each query's log-sum-exp in
/// base 2 [batch, heads, length].
struct SelfAttention {
  bool causal;
  bool masked;
  double dropout;
  /// The gradient of the packed operand instead. It has three more operands: the log-sum-exp, the output's
  /// gradient, and the sums of that times the output [batch, length, heads].
  bool backward = false;
  bool operator==(const SelfAttention&) const = default;
};

/// Any attention. The operands are the query, the key and the value [batch, length, heads, width]; if
/// `masked`, a mask with four axes; if `has_lengths`, each sample's keys as i32; and with dropout, the same
/// two as above. So are the results.
struct Attention {
  bool causal;
  /// The last query sees all of its sample's keys.
  bool from_end;
  bool masked;
  bool has_lengths;
  double dropout;
  /// The gradients of the query, the key and the value instead, each with the query's heads. It has the same
  /// three more operands as above.
  bool backward = false;
  bool operator==(const Attention&) const = default;
};

struct SoftmaxOverAxis {
  int axis;
  bool logarithm;
  bool operator==(const SoftmaxOverAxis&) const = default;
};

struct Pooling {
  bool averages;
  std::array<int, 3> kernel, stride, padding, dilation;
  bool ceil_mode;
  bool count_include_pad;
  bool operator==(const Pooling&) const = default;
};

/// The operands are the input and then, where used, the weight, the bias and the running mean and variance.
struct Normalization {
  enum class Kind : std::uint8_t { batch, layer, rms, group };
  Kind kind;
  double epsilon;
  /// The last axes that a layer norm or an RMS norm covers, or a group norm's groups.
  std::int64_t extent = 0;
  bool operator==(const Normalization&) const = default;
};

/// A linear layer's sums in 32-bit integers. The operands are bytes [rows, depth] and [1, features, depth],
/// each 128 more than the number that it stands for.
struct IntegerLinear {
  static constexpr int zero_point = 128;
  /// No sum of so many terms overflows.
  static constexpr std::int64_t most_depth = 1 << 17;
  bool operator==(const IntegerLinear&) const = default;
};

/// Its node's inputs are the operands, and then the decomposition of each result. One that has a kernel
/// treats the entries of axis 0 apart, in its results and in every operand that has them all.
struct Composite {
  using Name = std::variant<SelfAttention, Attention, SoftmaxOverAxis, Pooling, Normalization, IntegerLinear>;
  Name name;
  int operands;
  bool operator==(const Composite&) const = default;
};

}  // namespace lamina::detail
