#include "onnx/import/call.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include <lamina/plan/step.hpp>

namespace lamina::detail::onnx {

bool Call::has(std::size_t input) {
  if (input >= inputs() || node.inputs[input].empty()) return false;
  const Operand& given = frame.find(node.inputs[input]);
  const auto* stored = std::get_if<Stored>(&given);
  const bool has_elements =
      stored ? stored->tensor.shape().size() > 0 : Trace::is_set(std::get<Value>(given));
  if (!has_elements) asked_inputs_.insert(input);
  return has_elements;
}

const Operand& Call::operand(std::size_t input) {
  if (!has(input)) fail("input {} is missing or has no elements", input);
  asked_inputs_.insert(input);
  return frame.find(node.inputs[input]);
}

Value Call::operator[](std::size_t input) { return frame.value_of(operand(input)); }

std::optional<Value> Call::optional(std::size_t input) {
  return has(input) ? std::optional((*this)[input]) : std::nullopt;
}

Tensor Call::known(std::size_t input) {
  if (!has(input)) return Tensor::empty({0}, DType::i64);
  const auto* stored = std::get_if<Stored>(&operand(input));
  const std::optional<Tensor> found = stored ? stored->tensor : evaluate((*this)[input]);
  if (!found) fail("input {} must follow from constants and shapes", input);
  return *found;
}

Ints Call::integers(std::size_t input) {
  const Tensor numbers = known(input);
  if (is_real(numbers.dtype())) fail("input {} must hold integers", input);
  return numbers.to_vector<std::int64_t>();
}

std::int64_t Call::only_integer(std::size_t input) {
  const Ints numbers = integers(input);
  if (numbers.size() != 1) fail("input {} must be one integer", input);
  return numbers[0];
}

std::vector<int> Call::axes(std::size_t input) {
  std::vector<int> numbers;
  std::ranges::transform(integers(input), std::back_inserter(numbers), small);
  return numbers;
}

int Call::integer(std::string_view name, std::optional<std::int64_t> absent) {
  return small(attribute(name, absent));
}

std::vector<int> Call::list(std::string_view name, std::optional<std::size_t> count, int absent) {
  if (!node.attributes.contains(name)) return std::vector(count.value_or(0), absent);
  std::vector<int> numbers;
  std::ranges::transform(attribute<Ints>(name), std::back_inserter(numbers), small);
  if (count && numbers.size() != *count) fail("the attribute {} must have {} numbers", name, *count);
  return numbers;
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  auto chosen = attribute<std::string>(name, std::string(*choices.begin()));
  if (std::ranges::count(choices, chosen) == 0)
    fail("the {} {} is not supported, only {}", name, excerpt(chosen),
         fmt::join(choices.begin(), choices.end(), ", "));
  return chosen;
}

std::vector<Value> Call::subgraph(std::string_view name, const std::vector<Value>& inputs) {
  Frame inner{frame.self, frame.opset, &frame, fmt::format("{}{}/{}.", frame.prefix, node.outputs[0], name)};
  return inner.run(*attribute<Subgraph>(name), inputs);
}

void Call::check_all_asked() const {
  for (const auto& [name, value] : node.attributes) {
    if (!asked_.contains(name)) fail("the attribute {} is not supported", excerpt(name));
  }
  for (std::size_t input = 0; input < inputs(); ++input) {
    if (!asked_inputs_.contains(input) && !node.inputs[input].empty())
      fail("input {} is not supported", input);
  }
}

std::optional<Tensor> evaluate(Value x) {
  constexpr std::int64_t most = 4096;
  const Graph& graph = Trace::current().graph();
  std::set<NodeId, std::greater<>> needed{Trace::current().id(x)};
  for (const NodeId id : needed) {
    const Node& node = graph[id];
    if (node.op < Op::constant || node.op > Op::reduce || node.shape.size() > most ||
        std::ssize(needed) > most)
      return std::nullopt;
    needed.insert(node.inputs.begin(), node.inputs.end());
  }
  const auto copy = [&] {
    std::map<NodeId, Value> copies;
    for (const NodeId id : std::views::reverse(needed)) {
      const Node& node = graph[id];
      std::vector<Value> inputs;
      for (const NodeId input : node.inputs) inputs.push_back(copies.at(input));
      copies[id] = Trace::current().add({node.op, node.dtype, node.shape, {}, node.attribute}, inputs);
    }
    return copies.rbegin()->second;
  };
  return Step(copy, {.device = Device::cpu(), .distributed = false})()[0];
}

Value literal(const Tensor& tensor) {
  const auto joined = [&](const auto& numbers) {
    std::vector<Value> each;
    each.reserve(numbers.size());
    for (const auto number : numbers) each.push_back(cast(number, tensor.dtype()));
    return reshape(each.size() == 1 ? each[0] : stack(each, 0), tensor.shape());
  };
  return is_real(tensor.dtype()) ? joined(tensor.to_vector<double>())
                                 : joined(tensor.to_vector<std::int64_t>());
}

int small(std::int64_t number) {
  constexpr std::int64_t most = 1 << 24;
  if (number < -most || number > most) fail("{} is too large for an axis or an attribute", number);
  return static_cast<int>(number);
}

Shape shape_of(const Ints& sizes) {
  Shape shape;
  for (const std::int64_t size : sizes) shape.push_back(size);
  return shape;
}

std::int64_t size_between(const Shape& shape, int begin, int end) {
  std::int64_t product = 1;
  for (int axis = begin; axis < end; ++axis) product *= shape[axis];
  return product;
}

}  // namespace lamina::detail::onnx
