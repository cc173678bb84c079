#include <lamina/layers/embedding.hpp>

#include <algorithm>

#include <lamina/layers/transformer.hpp>

#include "framework/graph/trace.hpp"

namespace lamina {

Value detail::Embedding::operator()(Scope& self, Value indices) const {
  const Shape out = output(indices.shape().erased(0)).inserted(0, indices.shape()[0]);
  const std::int64_t padding = (options.padding_index.value_or(0) + count) % count;
  const auto initial = [&](const Shape& shape, std::uint64_t seed) {
    Tensor table = normal(0, 1)(shape, seed).to(DType::f64);
    if (options.padding_index) std::fill_n(table.buffer<double>().data() + padding * width, width, 0.0);
    return table;
  };
  Value rows = index_select(self.parameter("weight", {count, width}, initial), 0, reshape(indices, {-1}));
  if (options.padding_index) rows = where(reshape(indices, {-1, 1}) == padding, detach(rows), rows);
  return reshape(rows, out);
}

Value detail::PositionalEmbedding::operator()(Scope& self, Value x) const {
  const Shape in = output(x.shape().erased(0));
  const Value table = self.parameter("weight", {length, in[1]}, normal(0, 1));
  if (Trace::current().step.cache == nullptr) return x + slice(table, 0, 0, in[0]);
  return x + reshape(index_select(table, 0, reshape(token_positions(x), {-1})), x.shape());
}

}  // namespace lamina
