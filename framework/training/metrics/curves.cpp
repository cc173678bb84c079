#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "framework/training/metrics/figures.hpp"

namespace lamina::detail {
namespace {

// The plot's edges within a drawing of 480 by 260.
constexpr double left = 64, right = 464, top = 14, bottom = 222;

bool is_drawable(double value) { return std::abs(value) < 1e300; }

/// 1, 2 or 5 times a power of ten, which cuts `span` into at most six parts.
double tick_step(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 6)));
  for (const int factor : {1, 2, 5}) {
    if (span <= 6 * factor * power) return factor * power;
  }
  return 10 * power;
}

/// The vertical axis, which runs from tick `first` to tick `last`.
struct Axis {
  bool logarithmic = false;
  double step = 1, first = 0, last = 1;

  explicit Axis(std::vector<double> values) {
    std::erase_if(values, [](double value) { return !is_drawable(value); });
    if (values.empty()) return;
    const auto [low, high] = std::ranges::minmax(values);
    logarithmic = low > 1e-100 && high > 200 * low && high < 1e100;
    const double span = scaled(high) - scaled(low);
    const bool flat = span <= 1e-4 * std::abs(scaled(high)) + 1e-300;
    step = std::max(tick_step(flat ? std::abs(high) / 5 + 1e-3 : span), logarithmic ? 1.0 : 0.0);
    first = std::floor(scaled(low) / step);
    last = std::ceil(scaled(high) / step);
    // A flat curve on a tick, such as an accuracy of 100% or a loss of 0, stays within its natural range.
    if (first == last) (low == 0 ? ++last : --first);
  }
  double scaled(double value) const { return logarithmic ? std::log10(value) : value; }
  double value_of(double tick) const { return logarithmic ? std::pow(10, tick * step) : tick * step; }
  double y(double value) const {
    return bottom - (scaled(value) / step - first) / (last - first) * (bottom - top);
  }
};

}  // namespace

std::string curves_svg(const std::vector<double>& training, const std::vector<double>& validation) {
  std::vector<double> all = training;
  all.insert(all.end(), validation.begin(), validation.end());
  const Axis axis(all);
  const auto epochs = static_cast<int>(training.size());
  const auto x = [&](int epoch) { return left + (epoch - 0.5) / epochs * (right - left); };

  std::string svg = R"(<svg viewBox="0 0 480 260" role="img">)";
  for (int tick = 0; tick <= axis.last - axis.first; ++tick) {
    const double value = axis.value_of(axis.first + tick);
    svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", left, axis.y(value), right);
    svg += fmt::format(R"(<text x="{}" y="{:.1f}" text-anchor="end">{:g}</text>)", left - 6,
                       axis.y(value) + 4, value);
  }
  const int stride = std::max(1, static_cast<int>(tick_step(0.6 * epochs)));
  for (int epoch = stride; epoch <= epochs; epoch += stride)
    svg += fmt::format(R"(<text x="{:.1f}" y="{}">{}</text>)", x(epoch), bottom + 17, epoch);
  svg += fmt::format(R"(<text x="{}" y="{}">epoch</text>)", (left + right) / 2, bottom + 34);

  const auto draw = [&](const char* name, const std::vector<double>& values) {
    std::string line, marks;
    for (int epoch = 1; epoch <= std::ssize(values); ++epoch) {
      const double value = values[epoch - 1];
      const std::string tip = fmt::format("<title>{}, epoch {}: {:.5g}</title>", name, epoch, value);
      if (!is_drawable(value)) {
        marks += fmt::format(R"(<text class="bad" x="{:.1f}" y="{}">×{}</text>)", x(epoch), top + 5, tip);
        continue;
      }
      const bool joined = epoch > 1 && is_drawable(values[epoch - 2]);
      line += fmt::format("{}{:.1f} {:.1f}", joined ? 'L' : 'M', x(epoch), axis.y(value));
      marks += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}">{}</circle>)", x(epoch), axis.y(value),
                           epochs > 50 ? 1 : 3, tip);
    }
    svg += fmt::format(R"(<g class="{}"><path d="{}"/>{}</g>)", name, line, marks);
  };
  draw("training", training);
  draw("validation", validation);
  return svg + "</svg>";
}

}  // namespace lamina::detail
