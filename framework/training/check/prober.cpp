#include "framework/training/check/prober.hpp"

#include <algorithm>

#include "framework/graph/primitives.hpp"
#include "framework/graph/stencil_ops.hpp"

namespace lamina::detail {
namespace {

/// One size for every check lets them share the kernels that keep the books.
constexpr std::int64_t table_rows = 256;
constexpr std::int64_t taps = tap_count(Formula::five_point);

Tensor doubles(const Shape& shape) { return Tensor::full(shape, 0, DType::f64); }

/// The first row moves nothing, which gives the value at the point itself.
Tensor table_of(std::span<const Probe> probes) {
  std::vector<double> table;
  for (std::int64_t row = 0; row < table_rows; ++row) {
    const Probe probe = row > 0 && row <= std::ssize(probes) ? probes[row - 1] : Probe{};
    table.insert(table.end(), {probe.begin, probe.end, probe.step, probe.key});
  }
  return {Shape{table_rows, Probe::columns}, table};
}

}  // namespace

Prober::Prober(Subject& subject)
    : point_(doubles({1, subject.parts().back().end()})),
      output_(doubles({subject.output_parts().back().end()})),
      probes_(table_of({})),
      values_(doubles({table_rows * taps})),
      cursor_(Tensor::full({1}, 0, DType::i64)),
      next_tap_([this, &subject] { trace_tap(subject); }, {.device = subject.device(), .distributed = false}),
      slopes_([this] { return trace_slopes(); }, {.device = subject.device(), .distributed = false}) {}

void Prober::move_to(const std::vector<double>& point, const std::vector<double>& output) {
  point_.set(Tensor(point_.shape(), point));
  output_.set(Tensor(output_.shape(), output));
}

std::vector<Slope> Prober::measure(std::span<const Probe> probes) {
  std::vector<Slope> slopes;
  while (!probes.empty()) {
    const std::int64_t count = std::min(table_rows - 1, std::ssize(probes));
    probes_.set(table_of(probes.first(count)));
    cursor_.set(0);
    next_tap_.repeat((count + 1) * taps);
    const Results results = slopes_();
    const std::vector<double> values = results[0].to_vector<double>();
    const std::vector<double> doubts = results[1].to_vector<double>();
    for (std::int64_t row = 1; row <= count; ++row) slopes.push_back({values[row], doubts[row]});
    probes = probes.subspan(count);
  }
  return slopes;
}

void Prober::trace_tap(Subject& subject) const {
  const Value row = quotient(cursor_, taps);
  const Value moved = perturb(point_, take(probes_, 0, row), cursor_ - row * taps);
  // Subtracting before summing keeps the outputs that didn't move from adding their rounding.
  const Value change = subject.weigh(subject.output_at(reshape(moved, {-1})) - output_);
  values_.assign(where(arange(table_rows * taps, DType::i64) == cursor_, change, values_));
  cursor_.assign(cursor_ + 1);
}

std::vector<Value> Prober::trace_slopes() const {
  const Value centre = slice(values_, 0, 0, 1);
  return {combine(Formula::five_point, point_, probes_, values_, centre),
          combine(Formula::doubt, point_, probes_, values_, centre)};
}

}  // namespace lamina::detail
