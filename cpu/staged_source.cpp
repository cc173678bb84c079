#include "cpu/staged_source.hpp"

namespace lamina::detail::cpu {

StagedSource::StagedSource(const Im2colLayout& layout, bool backward) {
  const auto sources = backward ? &ConvAxis::out : &ConvAxis::in,
             targets = backward ? &ConvAxis::in : &ConvAxis::out;
  const ConvAxis &depth = layout.depth, &height = layout.height, &width = layout.width;
  channels_ = backward ? layout.filters : layout.channels;
  const std::int64_t line_size = width.*sources * channels_;
  sample_size_ = line_size * height.*sources * depth.*sources;
  sample_lines_ = std::int64_t{depth.*targets} * height.*targets;
  lines_ = layout.batch * sample_lines_;
  line_rows_ = width_ = width.*targets;
  skip_ = backward ? 1 : width.stride;
  spacing_ = backward ? width.stride : 1;
  dilation_ = width.dilation;
  left_ = backward ? (width.kernel - 1) * dilation_ - width.padding : width.padding;
  extent_ = (width.*sources - 1) * spacing_ + 1;

  const std::int64_t line_terms = round_up(width.kernel * channels_, step),
                     reach = divide_up(line_terms, channels_);
  if (width.kernel > 1 && dilation_ == 1 && line_terms <= most_steps * step &&
      ((step - 1) * skip_ + reach) * channels_ <= capacity * 2 / 3) {
    stride_ = std::exchange(skip_, 1), taps_ = width.kernel, reach_ = reach, pitch_ = channels_;
    // A line's last rows may read the padding of the next, but none of its pixels.
    const std::int64_t read = (width_ - 1) * stride_ + reach_;
    line_rows_ = std::max(
        width_, divide_up(std::max(read - std::max<std::int64_t>(left_, 0), std::min(read, left_ + extent_)),
                          stride_));
  } else {
    shifts_ = width.kernel;
    pieces_ = divide_up(channels_, capacity / step - 2 * step);
    // The spare step keeps rows out of each other's sets in the cache.
    pitch_ = (divide_up(divide_up(channels_, step), pieces_) + 1) * step;
  }
  const std::int64_t tap_lines = std::int64_t{depth.kernel} * height.kernel;
  planes_ = tap_lines * shifts_;
  const std::int64_t together =
      pieces_ > 1 ? 1 : std::min(capacity / segment_size(), most_steps / divide_up(plane_terms(), step));
  stretches_ = divide_up(segments(), together);

  const auto source_at = [&](const ConvAxis& axis, std::int64_t position, std::int64_t tap) -> std::int64_t {
    const auto find = backward ? &ConvAxis::output_at : &ConvAxis::input_at;
    return (axis.*find)(static_cast<int>(position), static_cast<int>(tap));
  };
  for (std::int64_t at = 0; at < tap_lines * sample_lines_; ++at) {
    const std::int64_t line = at % sample_lines_, tap = at / sample_lines_;
    const std::int64_t d = source_at(depth, line / height.*targets, tap / height.kernel);
    const std::int64_t h = source_at(height, line % height.*targets, tap % height.kernel);
    line_starts_.push_back(d < 0 || h < 0 ? -1 : (d * height.*sources + h) * line_size);
  }
}

}  // namespace lamina::detail::cpu
