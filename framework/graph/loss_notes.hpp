#pragma once

#include <optional>

namespace lamina::detail {

/// What the step's last loss tells the metrics, so that they agree with it.
struct LossNotes {
  /// The axis of one sample that it took for the classes.
  std::optional<int> class_axis;
};

}  // namespace lamina::detail
