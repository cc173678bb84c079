#include <lamina/plan/step.hpp>

#include <algorithm>
#include <exception>
#include <list>
#include <mutex>
#include <ranges>
#include <span>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"
#include "framework/graph/trace.hpp"
#include "framework/plan/backend.hpp"
#include "framework/plan/nan_search.hpp"

namespace lamina {
namespace detail {

struct TensorType {
  Shape shape;
  DType dtype;
  bool operator==(const TensorType&) const = default;
};

/// What a plan assumes about one of its variables.
struct Binding {
  Variable variable;
  std::byte* home;
  bool frozen;
};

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

/// A step for one set of argument types, with its memory.
class Compiled {
 public:
  Compiled(std::vector<TensorType> signature, const Graph& graph, const Trace& trace, Device device,
           const StepOptions& options)
      : signature_(std::move(signature)),
        outfeeds_(trace.outfeeds),
        infeeds_(trace.infeeds),
        ranks_(trace.ranks),
        device_(device),
        plan_(make_plan(graph, backend(device).target(), options)),
        arena_(device, plan_.arena_bytes) {
    for (const Variable& variable : graph.variables) {
      VariableState& state = VariableState::of(variable);
      state.place(device);
      bindings_.push_back({variable, address_of(state.tensor), state.frozen});
    }
    std::vector<std::byte*> addresses;
    addresses.reserve(plan_.slots.size());
    for (const Slot& slot : plan_.slots) {
      addresses.push_back(address(slot));
      if (slot.kind == Slot::Kind::argument) argument_slots_.push_back(slot);
      if (slot.kind == Slot::Kind::result) result_slots_.push_back(slot);
    }
    for (const Output& output : graph.outputs) {
      if (output.kind == Output::Kind::assignment) assigned_.push_back(graph.variables[output.index]);
      if (output.kind == Output::Kind::result)
        results_.push_back({graph[output.node].shape, graph[output.node].dtype});
    }
    executable_ = backend(device).compile(plan_, std::move(addresses));
  }

  const std::vector<TensorType>& signature() const { return signature_; }
  const std::vector<Outfeed>& outfeeds() const { return outfeeds_; }
  std::size_t bytes() const { return arena_.size(); }

  /// Whether just the variables that were frozen when it was traced are frozen now.
  bool is_current() const {
    return std::ranges::all_of(bindings_, [](const Binding& binding) {
      const VariableState& state = VariableState::of(binding.variable);
      if (address_of(state.tensor) != binding.home)
        fail("the buffer of a variable of shape {} was replaced after this step was compiled",
             state.tensor.shape());
      return state.frozen == binding.frozen;
    });
  }

  Profile profile(const std::vector<Tensor>& arguments) {
    receive(arguments);
    provide(infeeds_);
    take_back(infeeds_);
    std::vector<std::pair<Tensor, Tensor>> saved;
    saved.reserve(assigned_.size());
    for (const Variable& variable : assigned_)
      saved.emplace_back(variable.tensor(), variable.tensor().clone());
    Profile profile = profile_of(plan_, *executable_);
    for (const auto& [live, copy] : saved) live.copy_from(copy);
    return profile;
  }

  /// Gives the results, and then the values of each delivery.
  std::vector<Tensor> run(const std::vector<Tensor>& arguments, std::int64_t count) {
    receive(arguments);
    const std::int64_t together = infeeds_.empty() ? count : 1;
    for (; count > 0; count -= together) {
      provide(infeeds_);
      try {
        executable_->run(together);
      } catch (...) {
        if (ranks_ != nullptr) ranks_->broken = true;
        throw;
      }
      if (own_fault_ != 0) take_back(infeeds_);
      throw_if_faulted(runtime(device_), fault_word());
    }

    std::vector<Tensor> results;
    results.reserve(results_.size());
    for (const TensorType& type : results_) results.push_back(Tensor::empty(type.shape, type.dtype, device_));
    for (const Slot& slot : result_slots_)
      copy_bytes(device_, address_of(results[slot.index]), device_, address(slot), slot.bytes());
    return results;
  }

 private:
  /// A GPU reports later, perhaps when no step is in sight. The CPU reports at once, to the caller alone.
  std::int64_t* fault_word() { return device_.is_cuda() ? runtime(device_).fault_word() : &own_fault_; }

  void receive(const std::vector<Tensor>& arguments) {
    throw_if_faulted(runtime(device_), fault_word());
    for (const Slot& slot : argument_slots_) {
      const Tensor argument = arguments[slot.index].to(slot.dtype);
      copy_bytes(device_, address(slot), argument.device(), address_of(argument), slot.bytes());
    }
  }

  std::byte* address(const Slot& slot) {
    if (slot.in_arena()) return arena_.data() + slot.offset;
    if (slot.home != nullptr) return slot.home;
    if (slot.kind == Slot::Kind::variable) return bindings_[slot.index].home;
    return reinterpret_cast<std::byte*>(fault_word());
  }

  std::vector<TensorType> signature_;
  std::vector<TensorType> results_;
  std::vector<Outfeed> outfeeds_;
  std::vector<Infeed> infeeds_;
  std::vector<Binding> bindings_;
  std::vector<Slot> argument_slots_;
  std::vector<Slot> result_slots_;
  std::vector<Variable> assigned_;
  std::int64_t own_fault_ = 0;
  Ranks* ranks_;
  Device device_;
  Plan plan_;
  Buffer<std::byte> arena_;
  std::unique_ptr<Executable> executable_;
};

namespace {

/// Takes each delivery's values off the end of `outputs`, and hands them over. All are served before the
/// first exception goes on.
void deliver(const std::vector<Outfeed>& outfeeds, std::vector<Tensor>& outputs) {
  auto first = outputs.end();
  for (const Outfeed& outfeed : outfeeds) first -= std::ssize(outfeed.values);
  std::exception_ptr failure;
  auto next = first;
  for (const Outfeed& outfeed : outfeeds) {
    const std::vector<Tensor> values(next, next + std::ssize(outfeed.values));
    next += std::ssize(values);
    try {
      outfeed.receive(values);
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  outputs.erase(first, outputs.end());
}

/// Drops the plans at the end that pass a step's bounds. Two always stay, for a full and a short batch.
void trim(std::list<Compiled>& plans, Device device) {
  constexpr std::size_t max_plans = 128;
  if (plans.size() <= 2) return;
  const MemoryUsage memory = device.memory();
  const std::size_t max_bytes = device.is_cuda() ? (memory.free + memory.held) / 4 : std::size_t{1} << 30;
  std::size_t bytes = 0;
  for (const Compiled& plan : plans) bytes += plan.bytes();
  while (plans.size() > max_plans || (plans.size() > 2 && bytes > max_bytes)) {
    bytes -= plans.back().bytes();
    plans.pop_back();
  }
}

Device choose_device(const Trace& trace, const std::vector<Tensor>& arguments, const StepOptions& options) {
  if (options.device && trace.device && *options.device != *trace.device) {
    fail("the step is to run on {}, but uses a model on {}", *options.device, *trace.device);
  }
  if (options.device) return *options.device;
  if (trace.device) return *trace.device;
  for (const Variable& variable : trace.graph().variables) {
    const VariableState& state = VariableState::of(variable);
    if (state.placed || state.tensor.device().is_cuda()) return state.tensor.device();
  }
  const auto on_gpu = std::ranges::find_if(arguments, &Device::is_cuda, &Tensor::device);
  return on_gpu == arguments.end() ? Device::cpu() : on_gpu->device();
}

}  // namespace
}  // namespace detail

using detail::fail;
using detail::TensorType;

struct Step::State {
  Traced function;
  StepOptions options;
  /// The type that real arguments are converted to, once a trace has met a model.
  std::optional<DType> real = std::nullopt;
  /// The one used last comes first.
  std::list<detail::Compiled> compiled = {};
  std::recursive_mutex mutex = {};
  bool tracing = false;

  std::vector<TensorType> signature(const std::vector<Tensor>& arguments) const {
    std::vector<TensorType> types;
    types.reserve(arguments.size());
    for (const Tensor& argument : arguments) {
      types.push_back(
          {argument.shape(), is_real(argument.dtype()) ? real.value_or(argument.dtype()) : argument.dtype()});
    }
    return types;
  }

  std::vector<Value> call(const std::vector<Value>& values) {
    const std::unique_ptr<bool, void (*)(bool*)> reset(&tracing, [](bool* flag) { *flag = false; });
    tracing = true;
    return function(values);
  }

  detail::Compiled& find(const std::vector<Tensor>& arguments) {
    if (tracing) fail("a step can't call itself");
    const std::vector<TensorType> types = signature(arguments);
    const auto found = std::ranges::find(compiled, types, &detail::Compiled::signature);
    if (found != compiled.end()) {
      compiled.splice(compiled.begin(), compiled, found);
      if (found->is_current()) return *found;
      compiled.erase(found);
    }

    detail::Trace trace;
    if (options.distributed) trace.ranks = detail::Ranks::current;
    std::vector<Value> values;
    values.reserve(types.size());
    for (const auto& [shape, dtype] : types) {
      values.push_back(trace.add(
          {detail::Op::argument, dtype, shape, {}, detail::Position{static_cast<int>(values.size())}}));
    }
    std::vector<Value> outputs = call(values);
    // Only the trace can tell the models' precision, so arguments of another type need a second one.
    if (!real && trace.real) {
      real = trace.real;
      if (signature(arguments) != types) return find(arguments);
    }
    if (options.find_nan) detail::search_for_nan(outputs);
    const Device device = detail::choose_device(trace, arguments, options);
    for (const detail::Outfeed& outfeed : trace.outfeeds)
      outputs.insert(outputs.end(), outfeed.values.begin(), outfeed.values.end());
    detail::Graph graph = trace.finish(outputs);
    if (!trace.wants_ranks) trace.ranks = nullptr;
    if (trace.ranks != nullptr) trace.infeeds.push_back({trace.ranks->divide(graph, trace, device), [] {}});
    compiled.emplace_front(types, graph, trace, device, options);
    detail::trim(compiled, device);
    return compiled.front();
  }
};

Step::Step(const StepOptions& options, Traced function)
    : state_(std::make_shared<State>(std::move(function), options)) {}

Results Step::run(const std::vector<Tensor>& arguments, std::int64_t count) {
  State& state = self();
  const std::scoped_lock lock(state.mutex);
  while (true) {
    detail::Compiled& compiled = state.find(arguments);
    if (compiled.outfeeds().empty()) return Results(compiled.run(arguments, count));
    // A copy, since a receiver may freeze something and call this step, which ends the plan.
    const std::vector<detail::Outfeed> outfeeds = compiled.outfeeds();
    std::vector<Tensor> outputs = compiled.run(arguments, 1);
    detail::deliver(outfeeds, outputs);
    if (--count == 0) return Results(std::move(outputs));
  }
}

Profile Step::profile(const std::vector<Tensor>& arguments) {
  const std::scoped_lock lock(self().mutex);
  return self().find(arguments).profile(arguments);
}

Results Step::operator()(const std::vector<Tensor>& arguments) { return run(arguments, 1); }

Results Step::repeat(std::int64_t count) {
  if (count < 1) fail("repeat: the count must be positive, not {}", count);
  return run({}, count);
}

Tensor Results::operator[](std::size_t index) const {
  if (index >= size()) fail("the step has {} result(s), so there is no result {}", size(), index);
  return tensors_[index];
}

Results::operator Tensor() const {
  if (size() != 1) fail("the step has {} results, not one", size());
  return tensors_[0];
}

}  // namespace lamina
