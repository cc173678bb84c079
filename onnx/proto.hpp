#pragma once

// The messages of onnx.proto, as far as they matter here.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include <lamina/core/tensor.hpp>

namespace lamina::detail::onnx {

using Ints = std::vector<std::int64_t>;
using Names = std::vector<std::string>;
struct GraphProto;
using Subgraph = std::shared_ptr<GraphProto>;
/// `std::monostate` stands for the kinds that no op here takes.
using AttributeProto = std::variant<std::monostate, std::int64_t, float, std::string, Tensor, Subgraph, Ints,
                                    std::vector<float>, Names>;
using Attributes = std::map<std::string, AttributeProto, std::less<>>;

struct NodeProto {
  /// With its domain in front, unless that is the default.
  std::string op;
  std::string name;
  /// An empty name leaves one out.
  Names inputs;
  Names outputs;
  Attributes attributes = {};
};

struct ValueInfo {
  static constexpr std::int64_t free_size = -1, batch_size = -2;
  std::string name;
  /// A `TensorProto.DataType`, or 0.
  std::int64_t type = 0;
  std::optional<Ints> sizes = std::nullopt;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::map<std::string, Tensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;

  /// Drops the nodes and initialisers that no output needs. Returns the names that it takes from outside.
  std::set<std::string> prune();
};

struct ModelProto {
  GraphProto graph;
  /// Of the default domain.
  std::int64_t opset = 0;
  std::map<std::string, std::string> metadata;
};

/// The `TensorProto.DataType` of one of our types.
std::int64_t type_code(DType dtype);
/// The narrowest type of ours that holds the values of one. Throws if there is none.
DType dtype_of_code(std::int64_t code);

ModelProto read_model(const std::filesystem::path& path);
/// Initialisers of more than `external_above` bytes in all go to a file beside `path`.
void write_model(const ModelProto& model, const std::filesystem::path& path, std::int64_t external_above);

/// Protobuf's limit.
inline constexpr std::int64_t max_file_size = (std::int64_t{1} << 31) - 1;

}  // namespace lamina::detail::onnx
