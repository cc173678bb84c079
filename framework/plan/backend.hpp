#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <lamina/plan/step.hpp>

#include "framework/plan/plan.hpp"

namespace lamina::detail {

/// What the plan asks of the hardware. It needs no device, so tests can plan for any GPU.
class Target {
 public:
  struct Costs {
    /// Instructions, over all elements, that are cheaper to repeat than to give a kernel of their own.
    std::int64_t spare_work;
    /// Reductions up to this long become straight-line code.
    int unroll;
    /// Launches that may overlap, and so shouldn't share memory.
    int overlap;
  };

  virtual ~Target() = default;
  virtual Costs costs() const = 0;
  virtual Engine engine(const Contraction& op, DType result, const StepOptions& options) const = 0;
  virtual bool has_kernel(const Attention& /*pass*/) const { return false; }
  /// Into how many pieces an accumulating task is cut to occupy the device.
  virtual std::int64_t parts(const Task& task) const = 0;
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
  /// `plan` outlives the result. `addresses` has one for each slot, whose padding is not yet zeroed.
  virtual std::unique_ptr<Executable> compile(const Plan& plan, std::vector<std::byte*> addresses) = 0;
};

/// Defined where the backends are named.
Backend& backend(Device device);

/// Runs every launch in order, and so changes the variables that the plan assigns.
Profile profile_of(const Plan& plan, Executable& executable);

Plan make_plan(const Graph& graph, const Target& target, const StepOptions& options);

}  // namespace lamina::detail
