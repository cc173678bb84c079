#pragma once

// Ops that the library's own layers need but users don't.

#include <string>
#include <vector>

#include <lamina/graph/attention.hpp>
#include <lamina/graph/ops.hpp>

#include "framework/graph/trace.hpp"

namespace lamina::detail {

/// Applies `function` after broadcasting. The inputs already have the types that it takes.
Value elementwise(Fn function, DType dtype, std::vector<Value> inputs, Backward backward = {});
/// The last `exempt` axes needn't agree.
Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b, int exempt = 0);
/// `x`, with integers converted to the step's real type.
Value as_real(Value x);
/// `x` as float if it is a half, for sums and other arithmetic that needs the digits.
Value widened(Value x);
/// `x` as float if it is f16.
Value with_float_range(Value x);
/// The share of a standard normal distribution that lies below `x`.
Value normal_cdf(Value x);

Value reduce(Fn combine, Value x, const Axes& axes, Backward backward = {});
/// In a step that the ranks share: sums over `axes`, of which the batch keeps a row for each rank's samples.
Value sum_by_rank(Value x, const Axes& axes);
/// Its adjoint, which broadcasts to `shape` with each rank's row for that rank's samples.
Value broadcast_by_rank(Value rows, const Axes& axes, const Shape& shape);
/// Which elements of `x` are the maximum `largest`.
Value attains(Value x, Value largest);
/// Along `axes`, which stay as size 1: the row-major position of the first true element.
Value first_true(Value mask, const Axes& axes, DType dtype);
/// The row-major position over `axes` of `shape`; the other axes have size 1.
Value positions(const Shape& shape, const Axes& axes, DType dtype);

/// Booleans [batch, steps] that are true before each sample's length. The `lengths` are checked.
Value within_lengths(const char* op, Value lengths, std::int64_t batch, std::int64_t steps);

/// `count` windows along `window.axis`.
Value unfold(Value x, const Window& window, std::int64_t count);
/// `index_select` or `gather`, by the rank of `indices`, which are known to be in range. They may broadcast.
Value take(Value x, int axis, Value indices);
/// `scatter` at `keys`, which are known to be in range. They may broadcast.
Value put(Value x, int axis, Value keys, Value values);
/// `where(kept, next, old)` for a scalar `kept`. What scatters wrote into `old` is put back instead, which
/// costs only those elements.
Value undone_unless(Value kept, Value next, Value old);

/// Gives a name to the results in `decomposition`, which were traced from `operands`, and returns the first.
/// Without `backward`, gradients flow through the decomposition.
Value composite(const Composite::Name& name, std::vector<Value> operands,
                const std::vector<Value>& decomposition, Backward backward = {});

/// A later result of a composite. Gradients flow from it through its decomposition.
Value later_result(Value composite, int which);

/// `size` as an axis of a contraction, or an error if it is too long.
int narrow(std::int64_t size);
/// What a product of such real operands runs in, inside the model being traced.
Precision product_precision(DType operands);
/// The `result` role from `data` and `filter`.
Value product(const Im2colLayout& layout, Role result, Value data, Value filter, const Shape& shape);
/// `linear` of two bf16 matrices, whose sums stay floats. It has no gradient.
Value unrounded_linear(Value x, Value weight);
/// `matmul` of operands with one real type and the same batch axes. In f16 it gives floats.
Value matmul_with_float_range(Value a, Value b);
/// The contraction `node` for all turns of a scan. Its operands but for a filter are stacked, and so is its
/// result, unless that is a filter's gradient, which is summed.
Value product_of_turns(const Node& node, const std::array<Value, 2>& operands);
/// `attention` of `packed` [batch, length, 3, heads, width], which a GPU kernel reads where it lies.
Value self_attention(Value packed, const AttentionOptions& options);

inline Tensor scalar_tensor(std::int64_t number) { return {Shape{}, std::vector{number}}; }
struct RandomState {
  static Variable key(const Random& random) { return random.key_; }
  /// Moves the sequence on.
  static Value next_key(const Random& random);
};

// On i64 values.
Value quotient(Value a, std::int64_t divisor);
Value mix(Value key, Value counter);
Value shuffle(Value index, std::int64_t count, Value key);
/// Floats in [0, 1) from the stream `key`, in row-major order.
Value uniform(Value key, const Shape& shape);

}  // namespace lamina::detail
