#include "framework/graph/gradient_sum.hpp"

#include <algorithm>
#include <map>

#include <lamina/graph/ops.hpp>

#include "framework/graph/trace.hpp"

namespace lamina::detail {
namespace {

Value source_of(Value view) { return Trace::current().value(node_of(view).inputs[0]); }

// Of the slice whose gradient is `padded`.
int axis_of(Value padded) { return node_of(padded).as<Window>().axis; }
std::int64_t begin_of(Value padded) { return -node_of(padded).as<Window>().before; }
std::int64_t end_of(Value padded) { return begin_of(padded) + source_of(padded).shape()[axis_of(padded)]; }

bool is_of_slice(Value x) {
  while (node_of(x).op == Op::reshape || node_of(x).op == Op::permute) x = source_of(x);
  if (node_of(x).op != Op::fold) return false;
  const auto& window = node_of(x).as<Window>();
  return window.kernel == 1 && window.stride == 1 && begin_of(x) >= 0 && end_of(x) <= x.shape()[window.axis];
}

/// Equal for views that move their sources' elements alike.
std::vector<std::int64_t> movement_of(Value view) {
  const Node& node = node_of(view);
  const Shape from = source_of(view).shape();
  std::vector<std::int64_t> key{static_cast<int>(node.op), from.rank()};
  key.insert(key.end(), from.begin(), from.end());
  if (node.op == Op::fold) key.insert(key.end(), {axis_of(view), begin_of(view)});
  if (node.op == Op::permute) std::ranges::copy(node.as<std::vector<int>>(), std::back_inserter(key));
  return key;
}

/// The sum of gradients whose slices follow each other along one axis.
Value concatenated(const std::vector<Value>& padded) {
  if (padded.size() == 1) return padded[0];
  const int axis = axis_of(padded[0]);
  std::vector<Value> parts;
  std::int64_t done = 0;
  const auto zeros_up_to = [&](std::int64_t end) {
    Shape gap = padded[0].shape();
    gap[axis] = end - done;
    if (end > done) parts.push_back(full(gap, 0, padded[0].dtype()));
  };
  for (const Value x : padded) {
    zeros_up_to(begin_of(x));
    parts.push_back(squeeze(source_of(x), -1));
    done = end_of(x);
  }
  zeros_up_to(padded[0].shape()[axis]);
  return cat(parts, axis);
}

}  // namespace

void GradientSum::add(Value part) { is_of_slice(part) ? slices_.push_back(part) : add_at_once(part); }
void GradientSum::add_at_once(Value part) { sum_ = sum_ ? *sum_ + part : part; }

std::optional<Value> GradientSum::total() {
  std::map<std::vector<std::int64_t>, std::vector<Value>> alike;
  for (const Value part : std::exchange(slices_, {})) alike[movement_of(part)].push_back(part);
  std::map<int, std::vector<Value>> by_axis;
  for (const auto& [movement, parts] : alike) {
    Value merged = parts[0];
    if (parts.size() > 1) {
      GradientSum sources;
      for (const Value part : parts) sources.add(source_of(part));
      Node view = node_of(merged);
      view.inputs = {};
      merged = Trace::current().add(view, {*sources.total()});
    }
    node_of(merged).op == Op::fold ? by_axis[axis_of(merged)].push_back(merged) : add_at_once(merged);
  }
  for (auto& [axis, padded] : by_axis) add_side_by_side(std::move(padded));
  return sum_;
}

// Overlapping slices go into as few concatenations as they can.
void GradientSum::add_side_by_side(std::vector<Value> padded) {
  std::ranges::stable_sort(padded, {}, begin_of);
  std::multimap<std::int64_t, std::vector<Value>> by_end;
  for (const Value x : padded) {
    const bool follows = !by_end.empty() && by_end.begin()->first <= begin_of(x);
    by_end
        .emplace(end_of(x),
                 follows ? std::move(by_end.extract(by_end.begin()).mapped()) : std::vector<Value>())
        ->second.push_back(x);
  }
  for (const auto& [end, row] : by_end) add_at_once(concatenated(row));
}

}  // namespace lamina::detail
