#include "framework/plan/lowering/attention.hpp"

namespace lamina::detail {

AttentionProblem::AttentionProblem(const Graph& graph, const Node& composite)
    : is_packed(std::holds_alternative<SelfAttention>(composite.as<Composite>().name)) {
  if (const auto* own = std::get_if<SelfAttention>(&composite.as<Composite>().name)) {
    pass = {own->causal, false, own->masked, false, own->dropout, own->backward};
  } else {
    pass = std::get<Attention>(composite.as<Composite>().name);
  }
  const auto shape = [&](int which) {
    return is_packed ? graph[composite.inputs[0]].shape.erased(2) : graph[composite.inputs[which]].shape;
  };
  batch = shape(0)[0], queries = shape(0)[1], heads = shape(0)[2], width = shape(0)[3];
  keys = shape(2)[1], key_heads = shape(2)[2], value_width = shape(2)[3];
  int next = is_packed ? 1 : 3;
  if (pass.masked) mask = next++;
  if (pass.has_lengths) lengths = next++;
  if (pass.dropout > 0) random_key = next++, sample_numbers = next++;
  if (pass.backward) log_sum_exp = next++, upstream = next++, row_sums = next++;
}

std::vector<Slot> AttentionProblem::later_results(DType dtype) const {
  if (!pass.backward || is_packed) return {};
  return {{Slot::Kind::scratch, 0, dtype, batch * keys * heads * width},
          {Slot::Kind::scratch, 0, dtype, batch * keys * heads * value_width}};
}

}  // namespace lamina::detail
