#include <lamina/plan/step.hpp>

#include <algorithm>
#include <exception>
#include <list>
#include <mutex>
#include <shared_mutex>

#include "framework/core/fail.hpp"
#include "framework/graph/trace.hpp"
#include "framework/plan/running/compiled.hpp"
#include "framework/plan/running/nan_search.hpp"

namespace lamina {
namespace detail {
namespace {

constexpr std::size_t most_plans = 128;

/// Takes each outfeed's values off the end of `outputs`, and hands them over. All are served before the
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

Device choose_device(const Trace& trace, std::span<const Tensor> arguments, const StepOptions& options) {
  if (options.device && trace.step.device && *options.device != *trace.step.device) {
    fail("the step is to run on {}, but uses a model on {}", *options.device, *trace.step.device);
  }
  if (options.device) return *options.device;
  if (trace.step.device) return *trace.step.device;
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
  std::shared_ptr<detail::ArenaPool> arenas = std::make_shared<detail::ArenaPool>();
  /// The one used last comes first.
  std::list<std::shared_ptr<detail::Compiled>> compiled = {};
  std::recursive_mutex mutex = {};
  /// Shared by the calls that run without `mutex`.
  std::shared_mutex running = {};
  bool tracing = false;

  TensorType type_of(const Tensor& argument) const {
    return {argument.shape(), is_real(argument.dtype()) ? real.value_or(argument.dtype()) : argument.dtype()};
  }
  bool fits(const std::vector<TensorType>& types, std::span<const Tensor> arguments) const {
    return std::ranges::equal(types, arguments, {}, {},
                              [&](const Tensor& argument) { return type_of(argument); });
  }

  std::vector<Value> call(const std::vector<Value>& values) {
    const std::unique_ptr<bool, void (*)(bool*)> reset(&tracing, [](bool* flag) { *flag = false; });
    tracing = true;
    return function(values);
  }

  std::shared_ptr<detail::Compiled> find(std::span<const Tensor> arguments) {
    if (tracing) fail("a step can't call itself");
    const auto found =
        std::ranges::find_if(compiled, [&](const auto& plan) { return fits(plan->signature(), arguments); });
    if (found != compiled.end()) {
      compiled.splice(compiled.begin(), compiled, found);
      if ((*found)->is_current()) return *found;
      compiled.erase(found);
    }

    std::vector<TensorType> types;
    types.reserve(arguments.size());
    for (const Tensor& argument : arguments) types.push_back(type_of(argument));
    detail::Trace trace;
    if (options.distributed) trace.step.ranks = detail::Ranks::current;
    std::vector<Value> values;
    values.reserve(types.size());
    for (const auto& [shape, dtype] : types) {
      values.push_back(trace.add(
          {detail::Op::argument, dtype, shape, {}, detail::Position{static_cast<int>(values.size())}}));
    }
    std::vector<Value> outputs = call(values);
    // Only the trace can tell the models' precision, so arguments of another type need a second one.
    if (!real && trace.step.real) {
      real = trace.step.real;
      if (!fits(types, arguments)) return find(arguments);
    }
    if (options.find_nan) detail::search_for_nan(outputs);
    const Device device = detail::choose_device(trace, arguments, options);
    for (const detail::Outfeed& outfeed : trace.step.outfeeds)
      outputs.insert(outputs.end(), outfeed.values.begin(), outfeed.values.end());
    detail::Graph graph = trace.finish(outputs);
    // Before the ranks divide the graph, so that they see the ops that will run.
    detail::decompose(graph, detail::backend(device).target(), options);
    detail::StepContext& context = trace.step;
    if (!context.wants_ranks) context.ranks = nullptr;
    if (context.ranks != nullptr) context.meeting = context.ranks->divide(graph, trace, device);
    compiled.push_front(
        std::make_shared<detail::Compiled>(types, std::move(graph), context, device, options, *arenas));
    // Shared plans are counted apart from a rank's own, so that all ranks evict the same ones.
    std::size_t count = 0;
    compiled.remove_if([&](const auto& plan) {
      return plan->is_shared() == compiled.front()->is_shared() && ++count > detail::most_plans;
    });
    return compiled.front();
  }
};

Step::Step(const StepOptions& options, Traced function)
    : state_(std::make_shared<State>(std::move(function), options)) {}

Results Step::run(std::span<const Tensor> arguments, std::int64_t count, std::span<const Tensor> into) {
  State& state = self();
  std::unique_lock lock(state.mutex);
  while (true) {
    // A receiver may freeze something and call this step, and another thread may evict the plan.
    const std::shared_ptr<detail::Compiled> compiled = state.find(arguments);
    if (compiled->is_reentrant()) {
      const std::shared_lock running(state.running);
      lock.unlock();
      return Results(compiled->run(arguments, count, into));
    }
    state.running.lock(), state.running.unlock();  // waits for those, and no more can start
    if (compiled->outfeeds().empty()) return Results(compiled->run(arguments, count, into));
    std::vector<Tensor> outputs = compiled->run(arguments, 1, into);
    detail::deliver(compiled->outfeeds(), outputs);
    if (--count == 0) return Results(std::move(outputs));
  }
}

void detail::run_into(Step& step, std::span<const Tensor> results, std::span<const Tensor> arguments) {
  step.run(arguments, 1, results);
}

Profile Step::profile(const std::vector<Tensor>& arguments) {
  const std::scoped_lock lock(self().mutex);
  return self().find(arguments)->profile(arguments);
}

std::string Step::describe(const std::vector<Tensor>& arguments) {
  const std::scoped_lock lock(self().mutex);
  return detail::describe(self().find(arguments)->plan());
}

void detail::share_arena(const Step& owner, Step& fresh) { fresh.self().arenas = owner.self().arenas; }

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
