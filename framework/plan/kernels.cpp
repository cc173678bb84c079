// Writes the programs of each group, orders their loops to follow memory, and lays out what they store.

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/plan/evaluator.hpp"
#include "framework/plan/loop_order.hpp"

namespace lamina::detail {
namespace {

/// A loop's counter times `scale` is its share of the coordinate along `axis` of the domain.
struct Loop {
  int axis;
  std::int64_t extent;
  std::int64_t scale;
};
using Loops = std::vector<Loop>;

class KernelWriter {
 public:
  KernelWriter(const Lowered& lowered, Fusion fusion, const Target& target)
      : lowered_(lowered), graph_(lowered.graph), fusion_(std::move(fusion)), target_(target) {}

  Kernels run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Op op = graph_[id].op;
      if (op != Op::argument && op != Op::variable) continue;
      Slot& slot = memory_.slots[place(id, lowered_.layouts.at(id)).slot];
      slot.kind = op == Op::argument ? Slot::Kind::argument : Slot::Kind::variable;
      slot.index = graph_[id].as<Position>().index;
    }
    for (const Output& output : graph_.outputs) {
      if (output.kind == Output::Kind::fault) fault_ = output.node;
    }
    const std::vector<int> levels = fusion_.precedence.levels();
    std::vector<int> order = first_numbers(levels.size());
    std::ranges::stable_sort(order, {}, [&](int group) { return levels[group]; });
    for (const int group : order) {
      if (fusion_.groups[group].source == none) {
        write_task(group);
      } else {
        write_finish(group);
      }
    }
    for (const Output& output : graph_.outputs) bind(output);
    return {std::move(memory_.slots), std::move(tasks_)};
  }

 private:
  /// A task whose reductions haven't been used yet, and its loops over the side that remains.
  struct Pending {
    std::size_t task;
    Loops kept;
  };

  SlotId new_slot(DType dtype, std::int64_t elements, bool padded = false) {
    memory_.slots.push_back({Slot::Kind::scratch, 0, dtype, elements, padded});
    return static_cast<SlotId>(memory_.slots.size()) - 1;
  }
  /// The memory of node `id`, which gets `layout` unless it has some.
  const Memory::Place& place(NodeId id, const Layout& layout) {
    if (const auto known = memory_.places.find(id); known != memory_.places.end()) return known->second;
    const SlotId slot = new_slot(graph_[id].dtype, layout.elements,
                                 layout.zeroed && layout.elements != graph_[id].shape.size());
    if (lowered_.homes.contains(id)) memory_.slots[slot].home = lowered_.homes.at(id);
    return memory_.places[id] = {slot, layout.strides};
  }

  void bind(const Output& output) {
    const SlotId id = memory_.places.at(output.node).slot;
    Slot& slot = memory_.slots[id];
    slot.index = output.index;
    slot.kind = output.kind == Output::Kind::result       ? Slot::Kind::result
                : output.kind == Output::Kind::assignment ? Slot::Kind::variable
                                                          : Slot::Kind::fault;
  }

  void write_task(int at) {
    const Group& group = fusion_.groups[at];
    const NodeId first = group.members.empty() ? group.reductions[0] : group.members[0];
    if (lowered_.is_assembled(first)) return;
    Task task{.origin = graph_.origins[graph_[first].origin], .node = first};
    Loops loops;
    for (int axis = 0; axis < group.domain.rank(); ++axis) {
      if (group.domain[axis] > 1) loops.push_back({axis, group.domain[axis], 1});
    }

    if (group.given.empty()) {
      task.body = write(group, loops, [&](const Program& program, std::vector<int>& order) {
        order = memory_order(program, memory_.slots);
        if (group.reductions.empty()) return 0;
        const auto reduced = [&](int loop) { return (group.reduced_axes >> loops[loop].axis & 1U) != 0; };
        task.reduces_rows = !reduced(order.back());
        return partition(order, [&](int loop) { return reduced(loop) == task.reduces_rows; });
      });
      if (task.accumulates()) task.parts = target_.parts(task);
    } else {
      task.call = call_of(group);
    }
    if (const Epilogue* epilogue = lowered_.epilogue(first)) {
      task.body = write(group, loops, [&](const Program&, std::vector<int>& order) {
        return partition(order, [&](int loop) { return loops[loop].axis != epilogue->column_axis; });
      });
      task.reduces_rows = true;
      task.parts = epilogue->sum_parts;
    }

    if (task.accumulates()) {
      const auto border = loops.begin() + task.body.row_loops;
      pending_[at] = {tasks_.size(),
                      task.reduces_rows ? Loops(border, loops.end()) : Loops(loops.begin(), border)};
    }
    tasks_.push_back(std::move(task));
  }

  template <class IsRow>
  static int partition(std::vector<int>& order, IsRow is_row) {
    return static_cast<int>(std::stable_partition(order.begin(), order.end(), is_row) - order.begin());
  }

  Call call_of(const Group& group) {
    const Node& node = graph_[group.given[0]];
    Call call{lowered_.configs[node.as<Position>().index], {}};
    for (const NodeId operand : node.inputs) call.operands.push_back(memory_.places.at(operand).slot);
    if (call.config->workspace_bytes > 0) call.workspace = new_slot(DType::u8, call.config->workspace_bytes);
    if (call.config->epilogue) return call;
    const std::vector<Slot>& later = call.config->later_results;
    call.results.resize(std::max(call.results.size(), 1 + later.size()), none);
    for (const NodeId id : group.members) {
      const int which = graph_[id].op == Op::result ? graph_[id].as<Position>().index : 0;
      call.results.at(which) = place(id, lowered_.layouts.at(id)).slot;
    }
    for (std::size_t at = 0; at < later.size(); ++at) {
      if (call.results[1 + at] == none) call.results[1 + at] = new_slot(later[at].dtype, later[at].elements);
    }
    return call;
  }

  /// Puts the group's program behind the reduction that feeds it: in the same kernel if that sees all
  /// the terms and has nothing to wait for, else in a second one that adds up the parts.
  void write_finish(int at) {
    const Group& group = fusion_.groups[at];
    auto [source, kept] = pending_.at(group.source);
    Program finish = write(group, kept, [](const Program&, std::vector<int>&) { return 0; });

    Precedence& precedence = fusion_.precedence;
    const std::vector<int> needs = precedence.needs(at);
    const auto waits = [&](int needed) {
      return needed != group.source && precedence.may_follow(needed, group.source);
    };
    const std::vector<SlotId> written = tasks_[source].writes();
    const auto reads_body = [&](const Instruction& step) {
      return std::ranges::count(written, step.access.slot) > 0;
    };
    if (tasks_[source].parts == 1 && !tasks_[source].call && std::ranges::none_of(needs, waits) &&
        std::ranges::none_of(finish.code, reads_body)) {
      for (const int needed : needs) precedence.require(needed, group.source);
      tasks_[source].finish = std::move(finish);
      return;
    }

    Task& first = tasks_[source];
    const Strides extents{first.parts, first.kept()};
    Assembler writer(extents, first.body.index_type);
    Assembler reader(extents, first.body.index_type);
    writer.program.row_loops = reader.program.row_loops = 1;
    const Index part = writer.counter(0) * first.kept() + writer.counter(1);
    for (int which = 0; const Accumulation& accumulation : first.body.accumulations) {
      const DType dtype = first.body.code[accumulation.value].dtype;
      const SlotId slot = new_slot(dtype, first.parts * first.kept());
      writer.program.stores.push_back({writer.access(slot, part), writer.given(which++, dtype)});
      reader.program.accumulations.push_back(
          {accumulation.combine, reader.load(slot, memory_.slots[slot], part, none)});
    }
    first.finish = std::move(writer.program);
    tasks_.push_back(
        {std::nullopt, std::move(reader.program), true, 1, std::move(finish), first.origin, first.node});
  }

  /// `arrange` may reorder the loops, and says how many of them count rows.
  template <class Arrange>
  Program write(const Group& group, Loops& loops, Arrange arrange) {
    for (DType index_type = DType::i32;;) {
      try {
        return write_once(group, loops, index_type, arrange);
      } catch (const WidenIndices&) {
        index_type = DType::i64;
      } catch (const SplitLoop& split) {
        const Loop whole = loops[split.loop];
        loops[split.loop].extent = split.inner;
        loops.insert(loops.begin() + split.loop,
                     {whole.axis, whole.extent / split.inner, whole.scale * split.inner});
      }
    }
  }

  template <class Arrange>
  Program write_once(const Group& group, Loops& loops, DType index_type, Arrange arrange) {
    Strides extents;
    for (const Loop& loop : loops) extents.push_back(loop.extent);
    Assembler code(extents, index_type);
    Program& program = code.program;
    Coordinates here(group.domain.rank(), code.number(0));
    for (int loop = 0; loop < program.loops(); ++loop)
      here[loops[loop].axis].strides[loop] = loops[loop].scale;

    Evaluator evaluator(graph_, memory_, group, code);
    for (const NodeId id : group.reductions) {
      const NodeId terms = graph_[id].inputs[0];
      const Register value = evaluator.element(terms, code.reshape(here, group.domain, graph_[terms].shape));
      program.accumulations.push_back({graph_[id].as<Reduction>().combine, value});
    }

    struct Result {
      NodeId id;
      Coordinates at;
      Register value;
    };
    std::vector<Result> results;
    for (const NodeId id : group.members) {
      if (!fusion_.escapes[id]) continue;
      const Coordinates at = code.reshape(here, group.domain, graph_[id].shape);
      results.push_back({id, at, evaluator.element(id, at)});
    }
    // A part of a concatenation is stored in the whole.
    const auto home_of = [&](NodeId id) {
      return lowered_.parts.contains(id) ? lowered_.parts.at(id).whole : id;
    };
    const auto store = [&](Result& result, const Layout& layout) {
      const NodeId home = home_of(result.id);
      if (home != result.id)
        result.at[graph_[home].as<Position>().index].offset += lowered_.parts.at(result.id).start;
      const auto& [slot, strides] = place(home, layout);
      Access access = code.access(slot, evaluator.offset(strides, result.at));
      if (result.id == fault_) access.guard = code.cast(result.value, DType::boolean);
      program.stores.push_back({access, result.value});
    };
    const auto is_fixed = [&](const Result& result) { return lowered_.layouts.contains(home_of(result.id)); };
    for (Result& result : results) {
      if (is_fixed(result)) store(result, lowered_.layouts.at(home_of(result.id)));
    }
    std::vector<int> order = first_numbers(loops.size());
    program.row_loops = arrange(program, order);
    for (Result& result : results) {
      if (is_fixed(result)) continue;
      const Epilogue* epilogue = group.given.empty() ? nullptr : lowered_.epilogue(group.given[0]);
      const Shape& shape = graph_[home_of(result.id)].shape;
      const std::vector<int> axes = axes_following(order, result.at);
      const bool has_pitch =
          epilogue != nullptr && !axes.empty() && shape[axes.back()] == group.domain[epilogue->column_axis];
      Layout layout = Layout::ordered(shape, axes, has_pitch ? epilogue->pitch_multiple : 1);
      layout.zeroed = false;
      store(result, layout);
    }

    program.reorder(order);
    program.prune();
    const Loops unordered = loops;
    std::ranges::transform(order, loops.begin(), [&](int loop) { return unordered[loop]; });
    return std::move(program);
  }

  const Lowered& lowered_;
  const Graph& graph_;
  Fusion fusion_;
  const Target& target_;
  Memory memory_;
  std::vector<Task> tasks_;
  std::map<int, Pending> pending_;
  NodeId fault_ = none;
};

}  // namespace

Kernels write_kernels(const Lowered& lowered, Fusion fusion, const Target& target) {
  return KernelWriter(lowered, std::move(fusion), target).run();
}

}  // namespace lamina::detail
