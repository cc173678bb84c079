#include "cpu/column_rows.hpp"

namespace lamina::detail::cpu {

ColumnRows::ColumnRows(const Im2colLayout& layout, bool backward) {
  const auto sources = backward ? &ConvAxis::out : &ConvAxis::in,
             targets = backward ? &ConvAxis::in : &ConvAxis::out;
  const auto source_at = [&](const ConvAxis& axis, std::int64_t position, std::int64_t tap) -> std::int64_t {
    const auto find = backward ? &ConvAxis::output_at : &ConvAxis::input_at;
    return (axis.*find)(static_cast<int>(position), static_cast<int>(tap));
  };
  const ConvAxis &depth = layout.depth, &height = layout.height, &width = layout.width;
  const std::int64_t channels = backward ? layout.filters : layout.channels,
                     line_size = width.*sources * channels;
  lines_ = std::int64_t{depth.*targets} * height.*targets;
  tap_lines_ = std::int64_t{depth.kernel} * height.kernel;
  line_terms_ = width.kernel * channels;
  sample_size_ = line_size * height.*sources * depth.*sources;

  for (std::int64_t at = 0; at < lines_ * tap_lines_; ++at) {
    const std::int64_t line = at / tap_lines_, tap = at % tap_lines_;
    const std::int64_t d = source_at(depth, line / height.*targets, tap / height.kernel);
    const std::int64_t h = source_at(height, line % height.*targets, tap % height.kernel);
    line_starts_.push_back(d < 0 || h < 0 ? -1 : (d * height.*sources + h) * line_size);
  }
  for (int x = 0; x < width.*targets; ++x) {
    first_runs_.push_back(runs_.size());
    for (int tap = 0; tap < width.kernel; ++tap) {
      const std::int64_t pixel = source_at(width, x, backward ? width.kernel - 1 - tap : tap);
      const Run run{tap * channels, pixel < 0 ? -1 : pixel * channels, channels};
      if (tap > 0 &&
          run.source == (runs_.back().source < 0 ? -1 : runs_.back().source + runs_.back().count)) {
        runs_.back().count += channels;
      } else {
        runs_.push_back(run);
      }
    }
  }
  first_runs_.push_back(runs_.size());
}

}  // namespace lamina::detail::cpu
