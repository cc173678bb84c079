#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <lamina/plan/step.hpp>

#include "framework/plan/plan.hpp"

namespace lamina::detail {

class Lowering;

/// What the plan asks of the hardware. It needs no device, so tests can plan for any GPU.
class Target {
 public:
  /// Time is counted in the bytes that memory could move meanwhile.
  struct Costs {
    std::int64_t launch_bytes;
    std::int64_t instructions_per_byte;
    /// For each further window that a fold adds up.
    std::int64_t fold_instructions = 1;
    /// A task that writes more gains nothing from sharing a launch.
    std::int64_t most_shared_bytes;
    /// Reductions up to this long become straight-line code.
    int unroll;
    /// Launches that may overlap, and so shouldn't share memory.
    int overlap;
    /// A concatenation of so few parts fuses, however large it is.
    int fused_parts;

    /// Whether so many instructions are cheaper than another launch.
    bool is_small(std::int64_t instructions) const {
      return instructions <= launch_bytes * instructions_per_byte;
    }
  };

  virtual ~Target() = default;
  virtual Costs costs() const = 0;
  /// Whether `lower` takes this composite.
  virtual bool has_kernel(const Graph& /*graph*/, const Node& /*composite*/) const { return false; }
  /// Rewrites a node that needs a kernel into calls and other ops, and returns the one that equals it.
  virtual NodeId lower(Lowering& out, const Node& node) const = 0;
  /// Into how many pieces an accumulating task is cut to occupy the device.
  virtual std::int64_t parts(const Task& task) const = 0;
  /// Whether each piece of a task that reduces its rows has them whole, so that it can end a chain of rows.
  virtual bool holds_whole_rows(const Task& /*task*/) const { return false; }
  /// Whether one kernel can run these tasks, some of which are calls that chain.
  virtual bool can_chain(const std::vector<const Task*>& /*tasks*/,
                         const std::vector<Slot>& /*slots*/) const {
    return false;
  }
};

class Executable {
 public:
  virtual ~Executable() = default;
  /// Queues the plan `count` times.
  virtual void run(std::int64_t count) = 0;
  /// The seconds that one launch takes. It runs the launch several times.
  virtual double time(int launch) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual const Target& target() const = 0;
  /// `plan` outlives the result. `addresses` has one for each slot.
  virtual std::unique_ptr<Executable> compile(const Plan& plan, std::vector<std::byte*> addresses) = 0;
};

/// Defined where the backends are named.
Backend& backend(Device device);

/// Runs every launch in order, and so changes the variables that the plan assigns.
Profile profile_of(const Plan& plan, Executable& executable);

/// Replaces each composite by its decomposition, unless the target has a kernel, and closes the scans. Nodes
/// keep their ids.
void decompose(Graph& graph, const Target& target, const StepOptions& options);
Plan make_plan(Graph graph, const Target& target, const StepOptions& options);

}  // namespace lamina::detail
