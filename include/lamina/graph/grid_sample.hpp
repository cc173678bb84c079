#pragma once

#include <cstdint>

#include <lamina/graph/value.hpp>
#include <lamina/graph/window.hpp>

namespace lamina {

/// What `grid_sample` finds outside its input.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

/// For `grid_sample`.
struct GridSampleOptions {
  /// The nearest element keeps its type.
  Interpolation mode = Interpolation::linear;
  GridPadding padding = GridPadding::zeros;
  /// -1 and 1 are the centres of the outer elements, rather than their outer edges.
  bool align_corners = false;
};

/// torch.nn.functional.grid_sample: `x` [batch, channels, 1 to 3 axes] at the points of `grid` [batch, ..., a
/// coordinate for each of those axes, the last first].
Value grid_sample(Value x, Value grid, const GridSampleOptions& options = {});

}  // namespace lamina
