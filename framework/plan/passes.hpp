#pragma once

// The passes from a traced graph to a plan, in the order in which they run.

#include <map>
#include <vector>

#include "framework/plan/backend.hpp"
#include "framework/plan/precedence.hpp"

namespace lamina::detail {

/// Where each logical axis of a tensor lies in memory.
struct Layout {
  /// 0 for axes of size 1.
  Strides strides;
  std::int64_t elements;

  /// With axes in `order`, outermost first, and the last padded to a multiple.
  static Layout ordered(const Shape& shape, const std::vector<int>& order, int multiple = 1);
  static Layout row_major(const Shape& shape);
  static Layout channels_last(const Shape& shape, int channel_axis, int multiple = 1);
  bool operator==(const Layout&) const = default;
};

/// A graph without repeated or unused nodes, whose contractions suit their engines. Each output is a copy.
struct Lowered {
  Graph graph;
  std::map<NodeId, Engine> engines;
  /// Nodes that must be in memory, in this layout.
  std::map<NodeId, Layout> layouts;
  /// Those of them that lie in a custom op's own memory.
  std::map<NodeId, std::byte*> homes;

  int channel_axis(NodeId contraction) const { return engines.at(contraction).splits > 1 ? 2 : 1; }
};
Lowered lower(const Graph& graph, const Target& target, const StepOptions& options);

/// Which nodes kernels produce. All others are computed wherever they are needed.
struct Storage {
  struct Read {
    NodeId node;
    /// Whether each element reads only the element at its own row-major position.
    bool aligned;
  };
  std::vector<bool> stored;
  /// Reductions that need a loop; the others are unrolled.
  std::vector<bool> looped;
  /// For a stored node, the stored nodes that it reads. A looped reduction's are those of its terms.
  std::vector<std::vector<Read>> reads;
  /// The instructions that one element of a stored node takes.
  std::vector<std::int64_t> arithmetic;
};
Storage choose_storage(const Lowered& lowered, const Target::Costs& costs, bool plain);

/// Stored nodes that one kernel computes over one domain.
struct Group {
  Shape domain;
  /// What the kernel itself gives: a contraction, a custom op, or the totals of group `source`.
  std::vector<NodeId> given = {};
  int source = none;
  std::vector<NodeId> members = {};
  /// Reductions whose terms it computes, all over `reduced_axes`. Their totals belong to group `finish`.
  std::vector<NodeId> reductions = {};
  unsigned reduced_axes = 0;
  int finish = none;
};
struct Fusion {
  std::vector<Group> groups;
  Precedence precedence;
  /// Whether anything outside a node's group needs it.
  std::vector<bool> escapes;
};
Fusion fuse(const Lowered& lowered, const Storage& storage, bool plain);

struct Kernels {
  std::vector<Slot> slots;
  std::vector<Task> tasks;
};
/// Writes each group's programs, and gives the nodes without a layout one that suits their kernel.
Kernels write_kernels(const Lowered& lowered, const Storage& storage, Fusion fusion, const Target& target);

/// Orders the tasks, in-place writes after all readers, and packs small ones into shared launches.
Plan schedule(Kernels kernels, bool plain);

/// Gives slots their offsets, shared by lifetime, and orders the launches that share memory.
void place_memory(Plan& plan, int overlap);

}  // namespace lamina::detail
