#include "framework/plan/running/compiled.hpp"

#include <ranges>
#include <span>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"
#include "framework/graph/trace.hpp"

namespace lamina::detail {
namespace {

void take_back(std::span<const Infeed> infeeds) {
  for (const Infeed& infeed : infeeds | std::views::reverse) infeed.take_back();
}

/// All or none.
void provide(std::span<const Infeed> infeeds) {
  std::size_t done = 0;
  try {
    for (; done < infeeds.size(); ++done) infeeds[done].provide();
  } catch (...) {
    take_back(infeeds.first(done));
    throw;
  }
}

bool has_custom_op(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* scan = std::get_if<std::shared_ptr<const ClosedScan>>(&graph[id].attribute);
    if (graph[id].op == Op::custom || (scan != nullptr && has_custom_op((*scan)->body))) return true;
  }
  return false;
}

}  // namespace

Compiled::Compiled(std::vector<TensorType> signature, Graph graph, const StepContext& context, Device device,
                   const StepOptions& options, ArenaPool& arenas)
    : signature_(std::move(signature)),
      outfeeds_(context.outfeeds),
      infeeds_(context.infeeds),
      ranks_(context.ranks),
      meeting_(context.meeting),
      device_(device),
      arenas_(&arenas),
      checks_(graph.checks) {
  for (const Output& output : graph.outputs) {
    if (output.kind == Output::Kind::assignment) assigned_.push_back(output.index);
    if (output.kind == Output::Kind::result)
      results_.push_back({graph[output.node].shape, graph[output.node].dtype});
  }
  reentrant_ = !device.is_cuda() && assigned_.empty() && infeeds_.empty() && outfeeds_.empty() &&
               !is_shared() && !has_custom_op(graph);
  const std::deque<Variable> variables = std::move(graph.variables);
  plan_ = std::make_shared<const Plan>(make_plan(std::move(graph), backend(device).target(), options));
  bindings_.reserve(variables.size());
  for (const Variable& variable : variables) {
    VariableState& state = VariableState::of(variable);
    state.place(device);
    bindings_.push_back({variable, address_of(state.tensor), state.frozen, state.revision});
  }
  for (const Slot& slot : plan_->slots) {
    if (slot.kind == Slot::Kind::argument) argument_slots_.push_back(slot);
    if (slot.kind == Slot::Kind::result) result_slots_.push_back(slot);
  }
}

bool Compiled::is_current() const {
  return std::ranges::all_of(bindings_, [](const Binding& binding) {
    const VariableState& state = VariableState::of(binding.variable);
    if (address_of(state.tensor) != binding.home)
      fail("the buffer of a variable of shape {} was replaced after this step was compiled",
           state.tensor.shape());
    return state.frozen == binding.frozen && state.revision == binding.revision;
  });
}

std::vector<Tensor> Compiled::run(std::span<const Tensor> arguments, std::int64_t count,
                                  std::span<const Tensor> into) {
  if (!into.empty()) check_destinations(into);
  const ArenaPool::Lease arena = arenas_->take(device_, plan_->arena_bytes);
  Instance& instance = begin(*arena, arguments);
  const std::int64_t together = infeeds_.empty() && !is_shared() ? count : 1;
  for (; count > 0; count -= together) {
    get_ready(instance);
    try {
      instance.executable->run(together);
    } catch (...) {
      if (ranks_ != nullptr) ranks_->broken = true;
      throw;
    }
    if (is_shared()) ranks_->throw_if_sum_lost();
    // A GPU's report is of an earlier run.
    if (!device_.is_cuda() && instance.fault->is_set()) take_back(infeeds_);
    instance.fault->throw_if_set();
  }

  std::vector<Tensor> results;
  results.reserve(results_.size() - into.size());
  for (const TensorType& type : std::span(results_).subspan(into.size()))
    results.push_back(Tensor::empty(type.shape, type.dtype, device_));
  for (const Slot& slot : result_slots_) {
    const Tensor& to = slot.index < std::ssize(into) ? into[slot.index] : results[slot.index - into.size()];
    copy_bytes(to.device(), address_of(to), device_, address(instance, slot), slot.bytes());
    finish_copy(to, device_);
  }
  return results;
}

Profile Compiled::profile(std::span<const Tensor> arguments) {
  const ArenaPool::Lease arena = arenas_->take(device_, plan_->arena_bytes);
  Instance& instance = begin(*arena, arguments);
  get_ready(instance);
  take_back(infeeds_);
  std::vector<std::pair<Tensor, Tensor>> saved;
  saved.reserve(assigned_.size());
  for (const int index : assigned_)
    saved.emplace_back(bindings_[index].variable.tensor(), bindings_[index].variable.tensor().clone());
  Profile profile = profile_of(*plan_, *instance.executable);
  for (const auto& [live, copy] : saved) live.copy_from(copy);
  return profile;
}

void Compiled::check_destinations(std::span<const Tensor> into) const {
  std::size_t count = results_.size();
  for (const Outfeed& outfeed : outfeeds_) count -= outfeed.values.size();
  if (into.size() != count) fail("there are {} output(s), but {} tensor(s) to hold them", count, into.size());
  for (std::size_t at = 0; at < count; ++at) {
    if (results_[at] != TensorType{into[at].shape(), into[at].dtype()})
      fail("output {} is {} {}, but the tensor to hold it is {} {}", at, results_[at].dtype,
           results_[at].shape, into[at].dtype(), into[at].shape());
  }
}

Compiled::Instance& Compiled::begin(Arena& arena, std::span<const Tensor> arguments) {
  std::unique_lock lock(mutex_);
  Instance& instance = instances_[&arena];
  lock.unlock();
  if (!instance.fault) instance.fault = FaultWord::make(device_, checks_);
  instance.fault->throw_if_set();
  instance.arena = arena.memory.data();
  if (plan_->padded_bytes > 0 && arena.last_plan.lock() != plan_)
    runtime(device_).set(instance.arena, 0, plan_->padded_bytes, runtime(device_).main_queue());
  arena.last_plan = plan_;
  for (const Slot& slot : argument_slots_) {
    const Tensor argument = arguments[slot.index].to(slot.dtype);
    copy_bytes(device_, address(instance, slot), argument.device(), address_of(argument), slot.bytes());
    finish_copy(argument, device_);
  }
  return instance;
}

void Compiled::get_ready(Instance& instance) {
  provide(infeeds_);
  try {
    const bool is_stale = !instance.executable || instance.compiled_for != instance.arena;
    // Capturing NCCL's sums is collective: if one rank must, as when only its arena grew, all do.
    if (is_shared() ? meeting_(is_stale) : is_stale) make_executable(instance);
  } catch (...) {
    take_back(infeeds_);
    throw;
  }
}

void Compiled::make_executable(Instance& instance) {
  // The old one keeps its kernels loaded for the new one.
  const std::unique_ptr<Executable> old = std::move(instance.executable);
  std::vector<std::byte*> addresses;
  addresses.reserve(plan_->slots.size());
  for (const Slot& slot : plan_->slots) addresses.push_back(address(instance, slot));
  try {
    instance.executable = backend(device_).compile(*plan_, std::move(addresses));
  } catch (...) {
    if (is_shared()) meeting_(true);
    throw;
  }
  instance.compiled_for = instance.arena;
  if (is_shared() && meeting_(false)) fail("the step didn't run, because another rank couldn't compile it");
}

std::byte* Compiled::address(const Instance& instance, const Slot& slot) const {
  if (slot.alias != none) return address(instance, plan_->slots[slot.alias]);
  if (slot.in_arena() || slot.on_chip) return instance.arena + slot.offset;
  if (slot.home != nullptr) return slot.home;
  if (slot.kind == Slot::Kind::variable) return bindings_[slot.index].home;
  return reinterpret_cast<std::byte*>(instance.fault->address());
}

}  // namespace lamina::detail
