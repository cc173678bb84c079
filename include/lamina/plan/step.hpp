#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lamina/core/lifetime.hpp>
#include <lamina/core/tensor.hpp>
#include <lamina/graph/invoke.hpp>
#include <lamina/plan/profile.hpp>

namespace lamina {

/// How a GPU runs convolutions and matrix products. The CPU has one way.
enum class ConvEngine : std::uint8_t {
  /// By a rule on the shapes, never by timing.
  automatic,
  /// A materialised column matrix and cuBLAS.
  im2col,
  /// Lamina's tensor-core kernels. They need Ampere or later, and not f64; otherwise this throws.
  implicit,
};

/// Where and how a step runs.
struct StepOptions {
  /// By default that of the models, variables or arguments that the step uses, else the CPU.
  std::optional<Device> device = std::nullopt;
  /// Runs unfused, op by op, on materialised im2col: slow, but a reference for the fast plan.
  bool plain = false;
  ConvEngine engine = ConvEngine::automatic;
  /// A step that would return or assign a NaN assigns nothing, and throws with the layer where the NaN
  /// began. It is slow, and each call waits. `fit` sets it in the plain mode.
  bool find_nan = false;
  /// After `distribute`, a step that trains a model or takes `Batches::next` is run by all ranks together.
  /// Without this option it is one rank's own.
  bool distributed = true;
};

/// What one call of a step returned. Each tensor is the caller's own, on the step's device.
class Results {
 public:
  std::size_t size() const { return tensors_.size(); }
  /// Throws if there is no such result.
  Tensor operator[](std::size_t index) const;
  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }

  // For a step with exactly one result.
  operator Tensor() const;
  double item() const { return Tensor(*this).item(); }
  template <Element T>
  std::vector<T> to_vector() const {
    return Tensor(*this).to_vector<T>();
  }

 private:
  friend class Step;
  explicit Results(std::vector<Tensor> tensors) : tensors_(std::move(tensors)) {}

  std::vector<Tensor> tensors_;
};

class Step;
namespace detail {
/// For steps that take turns. `fresh` has not been called yet.
void share_arena(const Step& owner, Step& fresh);
/// A call whose `results` land in the caller's tensors.
void run_into(Step& step, std::span<const Tensor> results, std::span<const Tensor> arguments);
}  // namespace detail

/// A function of `Value`s, traced and compiled once per set of argument shapes and then replayed. It
/// returns a `Value`, several (tuple, array or vector) or none. On a GPU, calls return without waiting.
/// It is traced anew when something that it uses has been frozen or unfrozen, and for shapes whose plan it
/// has dropped: it keeps the 128 used last, which share one block of memory.
class Step {
 public:
  template <class Function>
    requires(!std::same_as<Function, Step>)
  explicit Step(Function function, const StepOptions& options = {})
      : Step(options, [function = std::move(function)](const std::vector<Value>& arguments) mutable {
          return detail::invoke(function, arguments);
        }) {}

  /// Runs the step on a copy of `arguments`.
  template <std::convertible_to<Tensor>... Tensors>
  Results operator()(const Tensors&... arguments) {
    return (*this)(std::vector<Tensor>{Tensor(arguments)...});
  }
  Results operator()(const std::vector<Tensor>& arguments);
  /// Runs a step that takes no arguments `count` times, and gives the last results.
  Results repeat(std::int64_t count);
  /// Times each of the step's kernels on these arguments. Variables are left as they were.
  Profile profile(const std::vector<Tensor>& arguments = {});
  /// The plan for these arguments, as text: each kernel with what it fused and the bytes that it moves, and
  /// the memory that a call needs. Nothing runs.
  std::string describe(const std::vector<Tensor>& arguments = {});

 private:
  friend void detail::share_arena(const Step& owner, Step& fresh);
  friend void detail::run_into(Step& step, std::span<const Tensor> results,
                               std::span<const Tensor> arguments);
  using Traced = std::function<std::vector<Value>(const std::vector<Value>&)>;
  struct State;
  Step(const StepOptions& options, Traced function);
  State& self() const { return state_.get("Step"); }
  Results run(std::span<const Tensor> arguments, std::int64_t count, std::span<const Tensor> into = {});

  detail::Owner<State> state_;
};

}  // namespace lamina
