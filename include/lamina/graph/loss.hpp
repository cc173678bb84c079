#pragma once

#include <functional>

#include <lamina/graph/value.hpp>

namespace lamina {

/// Any function of a batch's output and target. `fit` needs one element from it: the batch's mean loss.
using Loss = std::function<Value(Value output, Value target)>;

}  // namespace lamina
