#pragma once

// The numbers that onnx.proto gives to its fields and element types.

#include <cstdint>

#include "framework/files/stored_type.hpp"

namespace lamina::detail::onnx {

// clang-format off
struct ModelField { enum : std::uint32_t { ir_version = 1, producer = 2, graph = 7, opset = 8, metadata = 14 }; };
struct OpsetField { enum : std::uint32_t { domain = 1, version = 2 }; };
struct EntryField { enum : std::uint32_t { key = 1, value = 2 }; };
struct GraphField { enum : std::uint32_t { node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse = 15 }; };
struct NodeField { enum : std::uint32_t { input = 1, output = 2, name = 3, op = 4, attribute = 5, domain = 7 }; };
struct InfoField { enum : std::uint32_t { name = 1, type = 2, tensor = 1, element = 1, shape = 2, dim = 1, size = 1, symbol = 2 }; };
struct AttributeField {
  enum : std::uint32_t { name = 1, f = 2, i = 3, s = 4, t = 5, g = 6, floats = 7, ints = 8, strings = 9, type = 20 };
};
struct TensorField {
  enum : std::uint32_t { dims = 1, type = 2, floats = 4, int32s = 5, int64s = 7, name = 8, raw = 9, doubles = 10, external = 13, location = 14 };
};
// clang-format on

/// By `TensorProto.DataType`. Integers that we would have to widen are left out: they wouldn't wrap.
const StoredType& stored_type_of_code(std::int64_t code);

}  // namespace lamina::detail::onnx
