#pragma once

// Writes a trace as ONNX nodes, for one batch size. Every node of the trace is written, a composite's
// decomposition too, and what turns out unused is pruned afterwards.

#include <string>
#include <vector>

#include "framework/core/fail.hpp"
#include "framework/graph/traced_scan.hpp"
#include "onnx/proto.hpp"

namespace lamina::detail::onnx {

inline constexpr std::int64_t exported_opset = 17;

/// Runtimes have few kernels for booleans and bytes.
constexpr DType computed_type(DType dtype) { return dtype < DType::i32 ? DType::i32 : dtype; }
/// Halves are written as floats.
constexpr DType written_type(DType dtype) { return widened(dtype); }

[[noreturn]] inline void fail_in(const std::string& layer, std::string_view reason) {
  fail("{}: {}", layer.empty() ? "the model" : "layer " + layer, reason);
}

/// The `pads` of a window that has so much padding on both sides of each axis.
inline Ints at_both_ends(const Ints& padding) {
  Ints pads = padding;
  pads.insert(pads.end(), padding.begin(), padding.end());
  return pads;
}

class Emitter {
 public:
  /// `paths` names the variables. `target` has the inputs and the outputs, and gets the rest.
  Emitter(const Trace& trace, const Graph& graph, const Names& paths, GraphProto& target);

 private:
  /// A value of the ONNX graph.
  struct Named {
    std::string name;
    Shape shape;
  };
  struct Written {
    std::string name;
    /// The same elements, before any reshaping.
    Named source;
    /// A scan's entry may be any kind of node, but its inputs mean nothing here.
    bool is_entry = false;
  };

  // nodes.cpp: the plain ops.
  void write(NodeId id);
  std::string node_of_kind(NodeId id);
  std::string elementwise(const Node& node);
  std::string formula(Fn function, DType dtype, const Names& in);
  std::string product(const Node& node, const std::string& bias = {});
  std::optional<std::string> biased_product(const Node& sum);
  std::string reduction(const Node& node);

  // bits.cpp.
  std::string bitwise(Fn function, DType dtype, const std::string& a, const std::string& b);

  // moves.cpp: windows, gathers and scatters.
  Named one_tap(const Node& node);
  std::string windows(const Node& node);
  std::string window_sums(const Node& node);
  std::string gather(const Node& node);
  std::string scatter(const Node& node);

  // named.cpp: composites, recurrent layers and scans.
  std::optional<std::string> composite(const Node& node);
  std::optional<std::string> pooling(const Node& node, const Pooling& pool);
  std::optional<std::string> normalization(const Node& node, const Normalization& norm);
  std::string attention(const Node& node, const Attention& pass);
  void recurrence(const Recurrence& layer);
  void scan(NodeId id);

  // emitter.cpp: the pieces.
  std::string fresh(std::string_view kind);
  Names add_node(std::string_view op, Names inputs, Attributes attributes, std::size_t outputs);
  std::string add(std::string_view op, Names inputs, Attributes attributes = {});
  std::string constant(const Tensor& tensor);
  std::string number(double value, DType dtype) {
    return constant(Tensor::full({}, value, written_type(dtype)));
  }
  /// Integers that may grow with the batch, as no other constant may.
  std::string size(std::int64_t number);
  std::string sizes(const Ints& numbers);
  std::string sizes(const Shape& shape) { return sizes(Ints(shape.begin(), shape.end())); }
  std::string counting(std::int64_t count, DType dtype);
  std::string converted(const std::string& name, DType from, DType to);
  const std::string& name(NodeId id) const;
  std::string as(NodeId id, DType dtype) { return converted(name(id), graph_[id].dtype, dtype); }
  std::string reshaped(const Named& x, const Shape& shape);
  std::string expanded(const Named& x, const Shape& shape);
  /// The smallest value that broadcasts to a node.
  Named unexpanded(NodeId id);
  /// The node that this one passes on, but for rounding to a half.
  NodeId unconverted(NodeId id) const;
  void bind(NodeId id, const std::string& name, bool is_entry = false);

  const Trace& trace_;
  const Graph& graph_;
  const Names& paths_;
  GraphProto& model_;
  /// Where nodes go: the model's graph or a scan's body.
  GraphProto* out_;
  std::map<NodeId, Written> written_;
  /// By the scan and what is wanted of it.
  std::map<std::pair<NodeId, ScanResult>, std::string> scan_results_;
  std::map<NodeId, std::set<ScanResult>> wanted_;
  std::string layer_;
  int count_ = 0;
};

}  // namespace lamina::detail::onnx
