// Ops whose indices are values.

#include <algorithm>

#include "onnx/import/call.hpp"

namespace lamina::detail::onnx {
namespace {

Value counted_from_front(Value indices, std::int64_t size) {
  if (is_real(indices.dtype())) fail("the indices must be integers");
  indices = cast(indices, DType::i64);
  return indices + where(indices < 0, cast(size, DType::i64), 0);
}

/// Constant indices are checked now, which spares the step its fault word.
Value valid_indices(Value indices, std::int64_t size) {
  indices = counted_from_front(indices, size);
  const std::optional<Tensor> known = evaluate(indices);
  const auto is_inside = [&](std::int64_t index) { return index >= 0 && index < size; };
  if (known && std::ranges::all_of(known->to_vector<std::int64_t>(), is_inside)) return indices;
  Trace::current().check_indices(indices, size, "index");
  return minimum(maximum(indices, 0), size - 1);
}

/// `outer` with its axes from `begin` up to `end` replaced by those of `inner`.
Shape spliced(const Shape& outer, int begin, int end, const Shape& inner) {
  Ints sizes(outer.begin(), outer.begin() + begin);
  sizes.insert(sizes.end(), inner.begin(), inner.end());
  sizes.insert(sizes.end(), outer.begin() + end, outer.end());
  return shape_of(sizes);
}

Outputs gather_entries(Call& call) {
  const Value x = call[0], indices = call[1];
  const int axis = x.shape().position(call.integer("axis", 0));
  const Shape shape = spliced(x.shape(), axis, axis + 1, indices.shape());
  if (indices.shape().size() == 1 && std::holds_alternative<Stored>(call.operand(1)))
    return reshape(select(x, axis, call.only_integer(1)), shape);
  return reshape(take(x, axis, reshape(valid_indices(indices, x.shape()[axis]), {-1})), shape);
}

Outputs gather_elements(Call& call) {
  const int axis = call.integer("axis", 0);
  return gather(call[0], axis, counted_from_front(call[1], call[0].shape()[axis]));
}

Value scattered(Call& call, Value x, int axis, Value indices, Value updates) {
  return (call.choice("reduction", {"none", "add"}) == "add" ? scatter_add : scatter)(x, axis, indices,
                                                                                      updates);
}

Outputs scatter_elements(Call& call) {
  const int axis = call.integer("axis", 0);
  return scattered(call, call[0], axis, counted_from_front(call[1], call[0].shape()[axis]), call[2]);
}

/// The last axis of `indices` names a place along some axes of `shape`, from `first` on.
struct Places {
  Places(const Shape& shape, Value indices, int first) : end(first + small(indices.shape()[-1])), flat(0) {
    for (int axis = first; axis < end; ++axis)
      flat = flat * shape[axis] + valid_indices(select(indices, -1, axis - first), shape[axis]);
    table = {size_between(shape, 0, first), size_between(shape, first, end), -1};
    result = spliced(shape, 0, end, flat.shape());
    for (int axis = 0; axis < first; ++axis)
      require(flat.shape()[axis] == shape[axis], "GatherND", "the batch axes differ", {"data", shape},
              {"indices", indices.shape()});
    flat = reshape(flat, {table[0], -1, 1});
  }

  int end;
  /// Positions [batches, count, 1] in a `table` [batches, places, rest].
  Value flat;
  Shape table, result;
};

Outputs gather_places(Call& call) {
  const Value x = call[0];
  const Places places(x.shape(), call[1], x.shape().position(call.integer("batch_dims", 0)));
  return reshape(take(reshape(x, places.table), 1, places.flat), places.result);
}

Outputs scatter_places(Call& call) {
  const Value x = call[0];
  const Places places(x.shape(), call[1], 0);
  if (call[2].shape() != places.result)
    fail("the updates must be {}, but are {}", places.result, call[2].shape());
  const Value updates = reshape(call[2], {1, places.flat.shape()[1], -1});
  return reshape(
      scattered(call, reshape(x, places.table), 1, broadcast_to(places.flat, updates.shape()), updates),
      x.shape());
}

Outputs top_elements(Call& call) {
  call.flag("sorted");  // they always are
  const std::int64_t count = call.only_integer(1);
  const TopK top = topk(call[0], count, call.integer("axis", -1), call.flag("largest", true));
  return std::vector{top.values, top.indices};
}

}  // namespace

Importers indexing_importers() {
  return {{"Gather", gather_entries},    {"GatherElements", gather_elements},
          {"GatherND", gather_places},   {"ScatterElements", scatter_elements},
          {"ScatterND", scatter_places}, {"TopK", top_elements}};
}

}  // namespace lamina::detail::onnx
