#include <lamina/graph/grid_sample.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace {

/// A coordinate from -1 to 1 as a position among `size` elements.
Value position_of(Value coordinate, std::int64_t size, const GridSampleOptions& options) {
  const auto span = static_cast<double>(options.align_corners ? size - 1 : size);
  Value distance = (coordinate + 1) * (span / 2);
  if (options.padding == GridPadding::reflection && span > 0)
    distance = span - abs(distance % (2 * span) - span);
  const Value position = options.align_corners ? distance : distance - 0.5;
  return options.padding == GridPadding::zeros ? position : clamp(position, 0, size - 1);
}

/// One of the elements around each point.
struct Corner {
  Value index, inside, weight;
};

}  // namespace

Value grid_sample(Value x, Value grid, const GridSampleOptions& options) {
  const bool is_nearest = options.mode == Interpolation::nearest;
  const Shape in = x.shape(), points = grid.shape();
  const int axes = in.rank() - 2;
  if (axes < 1 || axes > 3 || points.rank() < 2 || points[0] != in[0] || points[-1] != axes)
    detail::fail(
        "grid_sample: input {} doesn't fit grid {}, which needs a coordinate for each axis after the "
        "channels",
        in, points);
  const Value coordinates = reshape(detail::widened(detail::as_real(grid)), {in[0], 1, -1, axes});
  std::vector<Corner> corners{{0, full({}, 1, DType::boolean), 1}};
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t size = in[2 + axis];
    const Value position = position_of(select(coordinates, 3, axes - 1 - axis), size, options);
    const Value first = is_nearest ? round(position) : floor(position);
    for (const auto& [index, inside, weight] : std::exchange(corners, {})) {
      for (int step = 0; step < (is_nearest ? 1 : 2); ++step) {
        const Value own = first + step;
        corners.push_back({index * size + minimum(maximum(cast(own, DType::i64), 0), size - 1),
                           inside && own >= 0 && own < size,
                           weight * (step == 0 ? 1 - (position - first) : position - first)});
      }
    }
  }
  const Value elements = reshape(is_nearest ? x : detail::as_real(x), {in[0], in[1], -1});
  std::optional<Value> total;
  for (const auto& [index, inside, weight] : corners) {
    const Value found = where(inside, detail::take(elements, 2, index), full({}, 0, elements.dtype()));
    const Value term = is_nearest ? found : found * weight;
    total = total ? *total + term : term;
  }
  return reshape(cast(*total, elements.dtype()), points.erased(-1).inserted(1, in[1]));
}

}  // namespace lamina
