#pragma once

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

  /// Gives the results, and then the values of each outfeed.
  std::vector<Tensor> run(const std::vector<Tensor>& arguments, std::int64_t count);
  Profile profile(const std::vector<Tensor>& arguments);

 private:
  /// What the plan assumes about one of its variables.
  struct Binding {
    Variable variable;
    std::byte* home;
    bool frozen;
    int revision;
  };

  /// Takes an arena, and copies the arguments there.
  ArenaPool::Lease begin(const std::vector<Tensor>& arguments);
  /// Before each run: fills the infeeds, meets the other ranks, and makes the executable fit the arena.
  void get_ready();
  void make_executable();
  std::byte* address(const Slot& slot) const;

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
  std::shared_ptr<FaultWord> fault_;
  std::shared_ptr<const Plan> plan_;
  std::vector<Slot> argument_slots_;
  std::vector<Slot> result_slots_;
  /// The present arena, and the one that `executable_` was compiled for.
  std::byte* arena_ = nullptr;
  std::byte* compiled_for_ = nullptr;
  std::unique_ptr<Executable> executable_;
};

}  // namespace lamina::detail
