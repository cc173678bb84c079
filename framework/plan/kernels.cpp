// Writes the programs of each group, orders their loops to follow memory, and lays out what they store.

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/plan/evaluator.hpp"

namespace lamina::detail {
namespace {

/// A loop's counter times `scale` is its share of the coordinate along `axis` of the domain.
struct Loop {
  int axis;
  std::int64_t extent;
  std::int64_t scale;
};
using Loops = std::vector<Loop>;

/// The order of loops that walks the largest accesses most nearly in sequence.
std::vector<int> memory_order(const Program& program, const std::vector<Slot>& slots) {
  std::map<Strides, std::int64_t> traffic;
  const auto count = [&](const Access& access, std::int64_t weight) {
    if (access.slot == none) return;
    weight *= static_cast<std::int64_t>(size_of(slots[access.slot].dtype));
    for (int loop = 0; loop < program.loops(); ++loop)
      weight *= access.strides[loop] == 0 ? 1 : program.extents[loop];
    traffic[access.strides] += weight;
  };
  // Caches forgive scattered loads far more than scattered stores.
  std::map<SlotId, int> loads;
  for (const Instruction& instruction : program.code)
    count(instruction.access, ++loads[instruction.access.slot] <= 4 ? 1 : 0);
  for (const Store& store : program.stores) count(store.access, 3);
  // How strongly the accesses want loop `a` inside loop `b`.
  const auto wants_inside = [&](int a, int b) {
    std::int64_t votes = 0;
    for (const auto& [strides, bytes] : traffic) {
      if (strides[a] != 0 && strides[b] != 0 && strides[a] != strides[b])
        votes += strides[a] < strides[b] ? bytes : -bytes;
    }
    return votes;
  };
  // Accesses may disagree, so this is no ordering that std::sort could take.
  std::vector<int> order = first_numbers(program.extents.size());
  for (std::size_t next = 1; next < order.size(); ++next) {
    std::size_t place = next;
    for (std::size_t before = next; before-- > 0;) {
      const std::int64_t votes = wants_inside(order[before], order[next]);
      if (votes < 0) break;
      if (votes > 0) place = before;
    }
    std::rotate(order.begin() + place, order.begin() + next, order.begin() + next + 1);
  }
  return order;
}

/// The layout in which the loops, in `order`, write elements `at` in sequence.
Layout following(const std::vector<int>& order, const Shape& shape, const Coordinates& at) {
  std::vector<std::size_t> depth(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!at[axis].terms.empty()) return Layout::row_major(shape);
    for (std::size_t position = 0; position < order.size(); ++position) {
      if (at[axis].strides[order[position]] != 0) depth[axis] = position;
    }
  }
  std::vector<int> axes = first_numbers(depth.size());
  std::ranges::stable_sort(axes, {}, [&](int axis) { return depth[axis]; });
  return Layout::ordered(shape, axes);
}

class KernelWriter {
 public:
  KernelWriter(const Lowered& lowered, const Storage& storage, Fusion fusion, const Target& target)
      : lowered_(lowered),
        graph_(lowered.graph),
        storage_(storage),
        fusion_(std::move(fusion)),
        target_(target) {}

  Kernels run() {
    for (const auto& [id, layout] : lowered_.layouts) {
      const Op op = graph_[id].op;
      if (op != Op::argument && op != Op::variable) continue;
      const SlotId slot = new_slot(id, layout);
      memory_.slots[slot].kind = op == Op::argument ? Slot::Kind::argument : Slot::Kind::variable;
      memory_.slots[slot].index = graph_[id].as<Position>().index;
      memory_.places[id] = {slot, layout.strides};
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
  /// A task whose totals haven't been used yet, and its loops over the side that remains.
  struct Pending {
    std::size_t task;
    Loops kept;
  };

  SlotId new_slot(DType dtype, std::int64_t elements, bool padded = false) {
    memory_.slots.push_back({Slot::Kind::scratch, 0, dtype, elements, padded});
    return static_cast<SlotId>(memory_.slots.size()) - 1;
  }
  SlotId new_slot(NodeId id, const Layout& layout) {
    const SlotId slot =
        new_slot(graph_[id].dtype, layout.elements, layout.elements != graph_[id].shape.size());
    if (lowered_.homes.contains(id)) memory_.slots[slot].home = lowered_.homes.at(id);
    return slot;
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
    Task task;
    const NodeId first = group.members.empty() ? group.reductions[0] : group.members[0];
    task.origin = graph_.origins[graph_[first].origin];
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
    } else if (graph_[first].op == Op::custom) {
      task.custom = custom_of(group.members);
    } else {
      const Product& product = task.product.emplace(product_of(first));
      const int channels = lowered_.channel_axis(first);
      if (product.engine.fuses) {
        task.body = write(group, loops, [&](const Program&, std::vector<int>& order) {
          return partition(order, [&](int loop) { return loops[loop].axis != channels; });
        });
      }
      task.reduces_rows = true;
      task.parts = product.engine.sum_parts;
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

  Product product_of(NodeId id) {
    const Node& node = graph_[id];
    Product product{node.as<Contraction>(),
                    lowered_.engines.at(id),
                    {memory_.places.at(node.inputs[0]).slot, memory_.places.at(node.inputs[1]).slot}};
    if (product.engine.workspace_bytes > 0)
      product.workspace = new_slot(DType::u8, product.engine.workspace_bytes);
    if (!product.engine.fuses) {
      product.result = new_slot(id, lowered_.layouts.at(id));
      memory_.places[id] = {product.result, lowered_.layouts.at(id).strides};
    }
    return product;
  }

  /// `results` are the op and its by-product, if that is used.
  CustomTask custom_of(const std::vector<NodeId>& results) {
    for (const NodeId x : results)
      memory_.places[x] = {new_slot(x, lowered_.layouts.at(x)), lowered_.layouts.at(x).strides};
    const NodeId id = results[0];
    const auto operand = [&](NodeId x) {
      return CustomTask::Operand{memory_.places.at(x).slot, graph_[x].shape, graph_[x].dtype};
    };
    CustomTask task{graph_[id].as<std::shared_ptr<const Custom>>(), {}, operand(id)};
    std::ranges::transform(graph_[id].inputs, std::back_inserter(task.inputs), operand);
    if (results.size() > 1) task.byproduct = operand(results[1]).slot;
    return task;
  }

  /// Puts the group's program behind the reduction that feeds it: in the same kernel if that sees whole
  /// totals and has nothing to wait for, else in a second one that adds up the parts.
  void write_finish(int at) {
    const Group& group = fusion_.groups[at];
    auto [source, kept] = pending_.at(group.source);
    Program finish = write(group, kept, [](const Program&, std::vector<int>&) { return 0; });

    Precedence& precedence = fusion_.precedence;
    const std::set<int> needs = precedence.needs(at);
    const auto waits = [&](int needed) {
      return needed != group.source && precedence.follows(needed, group.source);
    };
    const std::vector<SlotId> written = tasks_[source].writes();
    const auto reads_body = [&](const Instruction& step) {
      return std::ranges::count(written, step.access.slot) > 0;
    };
    if (tasks_[source].parts == 1 && !tasks_[source].product && std::ranges::none_of(needs, waits) &&
        std::ranges::none_of(finish.code, reads_body)) {
      for (const int needed : needs) precedence.require(needed, group.source);
      tasks_[source].finish = std::move(finish);
      return;
    }

    Task& first = tasks_[source];
    const std::vector extents{first.parts, first.kept()};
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
    tasks_.push_back({std::nullopt, std::move(reader.program), true, 1, std::move(finish), first.origin});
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
    std::vector<std::int64_t> extents;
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
    const auto store = [&](const Result& result, const Layout& layout) {
      const SlotId slot = new_slot(result.id, layout);
      Access access = code.access(slot, evaluator.offset(layout.strides, result.at));
      if (is_fault(result.id)) access.guard = code.cast(result.value, DType::boolean);
      program.stores.push_back({access, result.value});
      memory_.places[result.id] = {slot, layout.strides};
    };
    for (const Result& result : results) {
      if (lowered_.layouts.contains(result.id)) store(result, lowered_.layouts.at(result.id));
    }
    std::vector<int> order = first_numbers(loops.size());
    program.row_loops = arrange(program, order);
    for (const Result& result : results) {
      if (!lowered_.layouts.contains(result.id))
        store(result, following(order, graph_[result.id].shape, result.at));
    }

    program.reorder(order);
    program.prune();
    const Loops unordered = loops;
    std::ranges::transform(order, loops.begin(), [&](int loop) { return unordered[loop]; });
    return std::move(program);
  }

  bool is_fault(NodeId id) const {
    return std::ranges::any_of(graph_.outputs, [&](const Output& output) {
      return output.node == id && output.kind == Output::Kind::fault;
    });
  }

  const Lowered& lowered_;
  const Graph& graph_;
  const Storage& storage_;
  Fusion fusion_;
  const Target& target_;
  Memory memory_;
  std::vector<Task> tasks_;
  std::map<int, Pending> pending_;
};

}  // namespace

Kernels write_kernels(const Lowered& lowered, const Storage& storage, Fusion fusion, const Target& target) {
  return KernelWriter(lowered, storage, std::move(fusion), target).run();
}

}  // namespace lamina::detail
