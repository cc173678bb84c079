#pragma once

// An ONNX graph is traced node by node, each by a function that is written in ops. The nodes' shape
// arithmetic is traced too, and evaluated where an op needs its numbers.

#include <initializer_list>
#include <string_view>

#include <lamina/graph/scope.hpp>

#include "framework/files/file.hpp"
#include "framework/graph/primitives.hpp"
#include "onnx/proto.hpp"

namespace lamina::detail::onnx {

/// A tensor of the file, which becomes a value only if an op takes it as one.
struct Stored {
  Tensor tensor;
  std::string path;
  bool trained;
};
/// A step can't hold a tensor without elements, so `Value()` stands for one.
using Operand = std::variant<Value, Stored>;

/// One graph while it is traced.
struct Frame {
  Scope& self;
  std::int64_t opset;
  /// The graph around a subgraph, and what keeps the paths of its tensors apart.
  const Frame* outer = nullptr;
  std::string prefix = {};
  std::map<std::string, Operand> operands = {};

  std::vector<Value> run(const GraphProto& graph, const std::vector<Value>& inputs);
  const Operand& find(const std::string& name) const;
  Value value_of(const Operand& operand) const;
  /// Reals of every width are computed in the model's.
  DType computed(DType dtype) const;
};

/// One node while it is traced. An input or attribute that its op never asks for is an error.
class Call {
 public:
  Call(const Frame& frame, const NodeProto& node) : frame(frame), node(node) {}

  std::size_t inputs() const { return node.inputs.size(); }
  /// Whether the input is given, and has elements.
  bool has(std::size_t input);
  const Operand& operand(std::size_t input);
  Value operator[](std::size_t input);
  std::optional<Value> optional(std::size_t input);
  /// An input that must follow from constants and shapes. One that is left out has no elements.
  Tensor known(std::size_t input);
  Ints integers(std::size_t input);
  std::int64_t only_integer(std::size_t input);
  /// Integers that are axes or other small numbers.
  std::vector<int> axes(std::size_t input);

  template <class T>
  T attribute(std::string_view name, const std::optional<T>& absent = std::nullopt) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end() && !absent) fail("the attribute {} is missing", name);
    if (found == node.attributes.end()) return *absent;
    if (!std::holds_alternative<T>(found->second)) fail("the attribute {} has the wrong type", name);
    asked_.insert(found->first);
    return std::get<T>(found->second);
  }
  int integer(std::string_view name, std::optional<std::int64_t> absent = std::nullopt);
  bool flag(std::string_view name, bool absent = false) { return integer(name, absent) != 0; }
  double real(std::string_view name, float absent) { return attribute<float>(name, absent); }
  /// So many small numbers, or any count. Without the attribute, each is `absent`.
  std::vector<int> list(std::string_view name, std::optional<std::size_t> count = std::nullopt,
                        int absent = 0);
  /// One of `choices`, by default the first.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// Traces the graph in an attribute.
  std::vector<Value> subgraph(std::string_view name, const std::vector<Value>& inputs);

  void check_all_asked() const;

  const Frame& frame;
  const NodeProto& node;

 private:
  std::set<std::string_view> asked_;
  std::set<std::size_t> asked_inputs_;
};

/// What an op gives.
struct Outputs {
  Outputs(Value only) : all{only} {}
  Outputs(std::vector<Value> all) : all(std::move(all)) {}
  std::vector<Value> all;
};
using Importers = std::map<std::string_view, Outputs (*)(Call&)>;
Importers math_importers();
Importers shape_importers();
Importers indexing_importers();
Importers window_importers();
Importers layer_importers();

/// Adds the ops of `graph` that no table has.
void find_missing_ops(const GraphProto& graph, std::set<std::string>& missing);

/// The elements of `x`, if it is small and follows from constants alone.
std::optional<Tensor> evaluate(Value x);
/// A few numbers as a value.
Value literal(const Tensor& tensor);
/// Throws unless `number` is far from overflowing an int.
int small(std::int64_t number);
Shape shape_of(const Ints& sizes);
/// The product of the sizes from axis `begin` up to `end`.
std::int64_t size_between(const Shape& shape, int begin, int end);
Value parameter_from(Scope& self, std::string_view name, const Tensor& initial);
/// `weights` times `value` as one attention, if the weights are a softmax of scaled and masked scores.
std::optional<Value> as_attention(Value weights, Value value);

}  // namespace lamina::detail::onnx
