#pragma once

#include <map>
#include <memory_resource>
#include <set>
#include <tuple>

#include "framework/plan/assembler.hpp"
#include "framework/plan/passes.hpp"

namespace lamina::detail {

/// The nodes that are in memory so far.
struct Memory {
  struct Place {
    SlotId slot;
    Strides strides;
  };
  std::vector<Slot> slots;
  std::unordered_map<NodeId, Place> places;
};

/// Turns an element of a node into instructions. Every op but calls and looped reductions is a
/// rule for the coordinates at which its inputs are needed, so any chain of them fuses.
class Evaluator {
 public:
  Evaluator(const Graph& graph, const Memory& memory, const Group& group, Assembler& code)
      : graph_(graph), memory_(memory), group_(group), code_(code) {}

  /// `at` may be out of range where `guard` fails.
  Register element(NodeId id, Coordinates at, Register guard = none) {
    return element(id, &*points_.insert(std::move(at)).first, guard);
  }
  Index offset(const Strides& strides, const Coordinates& at) const;

 private:
  Coordinates broadcast_from(NodeId x, Coordinates at) const;
  /// `at` is one of `points_`, which spares element-wise ops from copying and comparing it.
  Register element(NodeId id, const Coordinates* at, Register guard);
  Register compute(const Node& node, const Coordinates* at, Register guard);
  Register move(const Node& node, Coordinates at, Register guard);
  Register unfold(const Node& node, Coordinates at, Register guard);
  Register fold(const Node& node, Coordinates at, Register guard);
  Register concat(const Node& node, Coordinates at, Register guard);
  Register unrolled(const Node& node, Coordinates at, Register guard);

  const Graph& graph_;
  const Memory& memory_;
  const Group& group_;
  Assembler& code_;
  std::pmr::monotonic_buffer_resource pool_{4096};
  std::pmr::set<Coordinates> points_{&pool_};
  std::pmr::map<std::tuple<NodeId, Register, const Coordinates*>, Register> known_{&pool_};
};

}  // namespace lamina::detail
