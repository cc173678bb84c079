#pragma once

#include <span>
#include <vector>

#include "framework/graph/stencils.hpp"
#include "framework/training/check/subject.hpp"

namespace lamina::detail {

struct Slope {
  double value;
  /// How far off `value` may be, through a kink or a sharp bend within the stencil.
  double doubt;
};

/// Measures a subject's slopes by five-point differences. A cursor on the device walks a table of probes,
/// so one compiled forward pass serves them all and the host waits once for each table.
class Prober {
 public:
  explicit Prober(Subject& subject);
  Prober(const Prober&) = delete;
  Prober& operator=(const Prober&) = delete;

  /// `output` is the subject's at `point`.
  void move_to(const std::vector<double>& point, const std::vector<double>& output);
  std::vector<Slope> measure(std::span<const Probe> probes);

 private:
  void trace_tap(Subject& subject) const;
  std::vector<Value> trace_slopes() const;

  Variable point_;
  Variable output_;
  Variable probes_;
  Variable values_;
  Variable cursor_;
  Step next_tap_;
  Step slopes_;
};

}  // namespace lamina::detail
