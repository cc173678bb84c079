#pragma once

#include <map>
#include <mutex>
#include <span>

#include "framework/graph/step_context.hpp"
#include "framework/plan/backend.hpp"
#include "framework/plan/running/arena.hpp"

namespace lamina::detail {

struct TensorType {
  Shape shape;
  DType dtype;
  bool operator==(const TensorType&) const = default;
};

/// A step for one set of argument types.
class Compiled {
 public:
  Compiled(std::vector<TensorType> signature, Graph graph, const StepContext& context, Device device,
           const StepOptions& options, ArenaPool& arenas);

  const std::vector<TensorType>& signature() const { return signature_; }
  const std::vector<Outfeed>& outfeeds() const { return outfeeds_; }
  const Plan& plan() const { return *plan_; }
  bool is_shared() const { return ranks_ != nullptr; }
  /// Whether just the variables that were frozen when it was traced are frozen now.
  bool is_current() const;
  /// Whether calls may overlap, as they can on the CPU if they change nothing and call no code of the user's.
  bool is_reentrant() const { return reentrant_; }

  /// Gives the results, unless they go `into` the caller's tensors, and then the values of each outfeed.
  std::vector<Tensor> run(std::span<const Tensor> arguments, std::int64_t count,
                          std::span<const Tensor> into);
  Profile profile(std::span<const Tensor> arguments);

 private:
  /// What the plan assumes about one of its variables.
  struct Binding {
    Variable variable;
    std::byte* home;
    bool frozen;
    int revision;
  };

  /// The plan in one of the pool's arenas, which a call has to itself.
  struct Instance {
    std::shared_ptr<FaultWord> fault;
    /// The arena's memory, and that which `executable` was compiled for.
    std::byte* arena = nullptr;
    std::byte* compiled_for = nullptr;
    std::unique_ptr<Executable> executable = nullptr;
  };

  void check_destinations(std::span<const Tensor> into) const;
  /// Copies the arguments to `arena`.
  Instance& begin(Arena& arena, std::span<const Tensor> arguments);
  /// Before each run: fills the infeeds, meets the other ranks, and makes the executable fit the arena.
  void get_ready(Instance& instance);
  void make_executable(Instance& instance);
  std::byte* address(const Instance& instance, const Slot& slot) const;

  std::vector<TensorType> signature_;
  std::vector<TensorType> results_;
  std::vector<Outfeed> outfeeds_;
  std::vector<Infeed> infeeds_;
  std::vector<Binding> bindings_;
  std::vector<int> assigned_;
  Ranks* ranks_;
  Ranks::Meeting meeting_;
  Device device_;
  ArenaPool* arenas_;
  std::vector<IndexCheck> checks_;
  bool reentrant_ = false;
  std::shared_ptr<const Plan> plan_;
  std::vector<Slot> argument_slots_;
  std::vector<Slot> result_slots_;
  std::mutex mutex_;
  std::map<const Arena*, Instance> instances_;
};

}  // namespace lamina::detail
