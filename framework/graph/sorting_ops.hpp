#pragma once

#include "framework/graph/graph.hpp"

namespace lamina::detail {

/// The positions that sort each row of `keys` [rows, length]. Ties keep their order.
Value sorted_order(Value keys, bool descending);
/// [rows, entries, width]: the sums, or the largest, of the `values` [rows, length, width] that share each of
/// the `keys` [rows, length], and 0 where there are none.
Value fold_by_key(Fn combine, Value values, Value keys, std::int64_t entries);

}  // namespace lamina::detail
