#include "onnx/proto.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "framework/core/fail.hpp"
#include "onnx/fields.hpp"

namespace lamina::detail::onnx {
namespace {

/// With safetensors' names for them.
constexpr std::array<std::pair<std::int64_t, std::string_view>, 8> element_types{
    {{1, "F32"}, {2, "U8"}, {6, "I32"}, {7, "I64"}, {9, "BOOL"}, {10, "F16"}, {11, "F64"}, {16, "BF16"}}};

}  // namespace

const StoredType& stored_type_of_code(std::int64_t code) {
  for (const auto& [known, name] : element_types) {
    if (known == code) return stored_type_named(&StoredType::safetensors, name);
  }
  fail("element type {} is not supported: only bool, uint8, int32, int64 and reals of 16 to 64 bits are",
       code);
}

DType dtype_of_code(std::int64_t code) { return stored_type_of_code(code).dtype; }

std::int64_t type_code(DType dtype) {
  const std::string_view name = stored_type_of(dtype).safetensors;
  return std::ranges::find_if(element_types, [&](const auto& type) { return type.second == name; })->first;
}

std::set<std::string> GraphProto::prune() {
  std::set<std::string> needed;
  for (const ValueInfo& output : outputs) needed.insert(output.name);
  std::vector<NodeProto> kept;
  for (NodeProto& node : std::views::reverse(nodes)) {
    std::size_t used = 0;
    for (const std::string& name : node.outputs) used += needed.erase(name);
    if (used == 0) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    needed.erase("");
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<Subgraph>(&attribute)) needed.merge((*body)->prune());
    }
    kept.push_back(std::move(node));
  }
  nodes.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
  std::erase_if(initializers, [&](const auto& entry) { return needed.erase(entry.first) == 0; });
  for (const ValueInfo& input : inputs) needed.erase(input.name);
  return needed;
}

}  // namespace lamina::detail::onnx
