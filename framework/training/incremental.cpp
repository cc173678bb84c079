#include <lamina/training/incremental.hpp>

#include <algorithm>
#include <cmath>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {
namespace {

using namespace detail;

/// A trace of the model on one sample, and in it the only op that computes from that sample.
struct FirstProduct {
  std::vector<Value> outputs;
  Value product;
  Variable weight;
};

FirstProduct trace_first_product(ModelState& model) {
  if (model.inputs.size() != 1 || model.inputs[0].indices)
    fail("Incremental: the model must have one real input");
  const Trace& trace = Trace::current();
  const Graph& graph = trace.graph();
  const Shape shape = model.inputs[0].shape.inserted(0, 1);
  const Value sample = full(shape, 0, weight_type(model.precision));
  const std::vector<Value> outputs = model.run({sample}, Mode::eval);

  // Follows the sample through reshapes and rounding, for as long as it has one use.
  NodeId id = trace.id(sample);
  do {
    const NodeId used = id;
    auto uses = std::ranges::count(outputs, used, [&](Value output) { return trace.id(output); });
    for (NodeId user = used + 1; user < graph.size(); ++user) {
      const auto count = std::ranges::count(graph[user].inputs, used);
      uses += count;
      if (count > 0) id = user;
    }
    if (uses != 1 || id == used)
      fail("Incremental: the model's input must go to a linear layer, and nowhere else");
  } while (graph[id].op == Op::reshape || (graph[id].is(Fn::cast) && detail::is_half(graph[id].dtype)));

  const Node& node = graph[id];
  const Node& weight = graph[node.inputs.back()];
  if (node.op != Op::contract || node.as<Contraction>().result != Role::output || weight.op != Op::variable ||
      weight.shape != Shape{node.shape.size(), shape.size()}) {
    fail("Incremental: the first layer must be linear over the whole sample, but layer \"{}\" isn't",
         graph.origins[node.origin].layer);
  }
  return {outputs, trace.value(id), graph.variables[weight.as<Position>().index]};
}

Variable first_weight(ModelState& model) {
  const Trace trace;
  return trace_first_product(model).weight;
}

}  // namespace

struct Incremental::State {
  explicit State(ModelState& owner) : model(owner.shared_from_this()) {}

  std::shared_ptr<ModelState> model;
  Variable weight = first_weight(*model);
  /// The weight as the model's product rounds it, transposed so that a change reads one stretch of memory.
  Variable columns{
      Tensor::empty({weight.shape()[1], weight.shape()[0]}, detail::factor_type(model->precision))};
  Variable product{Tensor::empty({1, weight.shape()[0]}, DType::f64)};
  StepOptions options{.device = model->device};

  Step reset{[this](Value sample) {
               columns.assign(transpose(weight, 0, 1));
               product.assign(sum(columns * cast(sample, DType::f64), 0, true));
             },
             options};
  Step update{[this](Value indices, Value amounts) {
                product.assign(product + sum(take(columns, 0, indices) * amounts, 0, true));
              },
              options};
  Step output{[this] {
                const Value kept = product;
                const FirstProduct first = trace_first_product(*model);
                Trace::current().replace(first.product, kept);
                return first.outputs;
              },
              options};
};

Incremental::Incremental(const Model& model) : state_(std::make_shared<State>(ModelState::of(model))) {
  reset(Tensor::full(model.inputs()[0].shape, 0));
}

void Incremental::reset(const Tensor& sample) {
  const Shape shape = self().model->inputs[0].shape;
  if (sample.shape() != shape && sample.shape() != shape.inserted(0, 1))
    fail("Incremental: reset takes one sample of shape {}, but got {}", shape, sample.shape());
  self().reset(sample.reshape({shape.size(), 1}));
}

void Incremental::update(const std::vector<Change>& changes) {
  const std::int64_t width = self().weight.shape()[1];
  // Padded with changes by zero to a power of 4, so that a few plans serve every length.
  std::int64_t padded = 4;
  while (padded < std::ssize(changes)) padded *= 4;
  std::vector<std::int64_t> indices(padded);
  std::vector<double> amounts(padded);
  for (std::size_t i = 0; i < changes.size(); ++i) {
    const auto [index, amount] = changes[i];
    if (index < 0 || index >= width)
      fail("Incremental: index {} is out of range: it must be from 0 to {}", index, width - 1);
    if (!std::isfinite(amount))
      fail("Incremental: the change at index {} must be finite, not {}", index, amount);
    indices[i] = index;
    amounts[i] = amount;
  }
  self().update(Tensor({padded}, indices), Tensor({padded, 1}, amounts));
}

Results Incremental::output() { return self().output(); }

}  // namespace lamina
