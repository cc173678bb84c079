#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include <lamina/training/model.hpp>

namespace lamina {

/// A model's layers and their costs, for one sample of its inputs.
struct Summary {
  /// The counts leave out the layer's sub-layers, so that they add up to the totals.
  struct Layer {
    /// Empty for the model's own function, which is listed if it has parameters or FLOPs.
    std::string path;
    std::string type;
    std::vector<Shape> outputs;
    /// A tied parameter counts for the first layer that has it.
    std::int64_t parameters = 0;
    /// Two for each multiply-add of the matrix products and convolutions of a prediction.
    double flops = 0;
  };

  /// Each layer, followed by its sub-layers.
  std::vector<Layer> layers;
  std::int64_t parameters = 0;
  /// The parameters that aren't frozen.
  std::int64_t trainable = 0;
  double flops = 0;
};

/// Traces the model, and runs nothing.
Summary summary(const Model& model);

/// A table of the layers and the totals.
std::string to_string(const Summary& summary);
std::ostream& operator<<(std::ostream& out, const Summary& summary);

}  // namespace lamina
