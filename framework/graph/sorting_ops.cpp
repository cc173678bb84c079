#include "framework/graph/sorting_ops.hpp"

#include "framework/graph/element_work.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina::detail {
namespace {

Keys keys_of(const OpCall& call) {
  return {call.input_shape(0)[0], call.input_shape(0)[1], call.input<double>(0).data(),
          call.input<int>(1).data()};
}

Value fold_rows_by_key(Fn combine, Value values, Value keys, std::int64_t entries) {
  const std::int64_t rows = keys.shape()[0];
  const Value exact = cast(keys, DType::f64);
  const Value order = sorted_order(exact, false);
  const CustomOp find = element_op("find_starts", [=](const OpCall& call, auto) {
    return FindStarts{keys_of(call), entries, call.output<int>().data()};
  });
  CustomOp fold = element_op("fold_by_key", [=]<class T>(const OpCall& call, T) {
    const Shape& in = call.input_shape(0);
    return FoldByKey<T>{in[0],
                        in[1],
                        entries,
                        in[2],
                        combine == Fn::maximum,
                        call.input<T>(0).data(),
                        call.input<int>(1).data(),
                        call.input<int>(2).data(),
                        call.output<T>().data()};
  });
  if (combine == Fn::add) {
    fold.gradient = [=](const std::vector<Value>&, Value, Value g) {
      return std::vector{take(g, 1, unsqueeze(keys, 2)), Value(), Value()};
    };
  }
  const Value starts = find({exact, order}, {rows, entries + 1}, DType::i32);
  return fold({values, order, starts}, {rows, entries, values.shape()[2]}, values.dtype());
}

}  // namespace

Value sorted_order(Value keys, bool descending) {
  const Shape shape = keys.shape();
  keys = cast(detach(keys), DType::f64);
  Value order = broadcast_to(arange(narrow(shape[1])), shape);
  for (std::int64_t run = 1; run < shape[1]; run *= Merge::ways) {
    const CustomOp merge = element_op("merge", [=](const OpCall& call, auto) {
      return Merge{keys_of(call), run, descending, call.output<int>().data()};
    });
    order = merge({keys, order}, shape, DType::i32);
  }
  return order;
}

Value fold_by_key(Fn combine, Value values, Value keys, std::int64_t entries) {
  const Shape shape = values.shape();
  // A frequent key would leave one thread with a long sum, so a small table is summed in parts.
  std::int64_t parts = std::max<std::int64_t>(1, shape[1] / std::max<std::int64_t>(256, entries));
  while (shape[1] % parts != 0) --parts;
  const Value terms = is_real(values.dtype()) ? widened(values) : cast(values, DType::f64);
  const Value partial = reshape(fold_rows_by_key(combine, reshape(terms, {shape[0] * parts, -1, shape[2]}),
                                                 reshape(keys, {shape[0] * parts, -1}), entries),
                                {shape[0], parts, entries, shape[2]});
  return cast(combine == Fn::add ? sum(partial, 1) : amax(partial, 1), values.dtype());
}

}  // namespace lamina::detail
