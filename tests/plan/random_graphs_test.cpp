// Seeded random graphs against the naive evaluator. All values are small integers, so the two must be equal.

#include <random>
#include <ranges>

#include "tests/plan/naive.hpp"

namespace lamina::test::random_graphs_test {
namespace {

using naive::Array;
using naive::Point;
using naive::Scalar;
using naive::with;
using Values = std::vector<Value>;

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  int from(std::int64_t low, std::int64_t high) {
    return static_cast<int>(low + random_() % (high - low + 1));
  }
  bool one_in(int count) { return from(1, count) == 1; }
  int one_of(const std::vector<int>& choices) { return choices[from(0, std::ssize(choices) - 1)]; }

  std::vector<int> order(int rank) {
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (int axis = 1; axis < rank; ++axis) std::swap(axes[axis], axes[from(0, axis)]);
    return axes;
  }
  /// Another shape with `size` elements.
  Shape factors(std::int64_t size) {
    Shape shape;
    for (int axes = from(0, 3); axes > 0; --axes) {
      std::int64_t factor = from(1, 80);
      while (size % factor != 0) --factor;
      shape = shape.inserted(from(0, shape.rank()), factor);
      size /= factor;
    }
    return shape.inserted(from(0, shape.rank()), size);
  }

 private:
  std::mt19937_64 random_;
};

/// Each node is computed by the naive evaluator as it is drawn, and has a function that traces it.
class RandomGraph : Dice {
 public:
  explicit RandomGraph(unsigned seed) : Dice(seed), dtype_(seed % 2 == 0 ? DType::f64 : DType::f32) {
    leaf(new_shape());
    for (int left = from(2, 16); left > 0; --left) {
      const std::size_t count = nodes_.size();
      const int variables = variables_;
      extend(recent());
      // Past these, a float's partial sums might round.
      const auto is_small = [](const Node& node) { return node.array.shape.size() <= 4096; };
      if (tape_.take_peak() <= 2048 && std::ranges::all_of(nodes_, is_small)) continue;
      nodes_.resize(count);
      variables_ = variables;
    }
  }

  void check(const StepOptions& options) {
    std::vector<Tensor> arguments;
    std::vector<Variable> variables;
    for (const Node& node : nodes_) {
      if (node.leaf == Leaf::variable) variables.emplace_back(node.array.tensor(dtype_));
      if (node.leaf == Leaf::argument) arguments.push_back(node.array.tensor(dtype_));
    }
    std::vector<std::size_t> shown;
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      if (id + 1 == nodes_.size() || one_in(5)) shown.push_back(id);
    }
    const auto function = [&](const Values& given) {
      divide_among_ranks(given);
      Values values;
      std::size_t argument = 0;
      std::size_t variable = 0;
      for (const Node& node : nodes_) {
        values.push_back(node.leaf == Leaf::argument   ? given[argument++]
                         : node.leaf == Leaf::variable ? Value(variables[variable++])
                                                       : node.trace(values));
        if (node.assigns < 0) continue;
        variables[node.assigns].assign(values.back());
        values.back() = variables[node.assigns];
      }
      Values results;
      for (const std::size_t id : shown) results.push_back(values[id]);
      return results;
    };
    const Results results = Step(function, options)(arguments);
    for (std::size_t i = 0; i < shown.size(); ++i)
      ASSERT_TRUE(same(results[i], nodes_[shown[i]].array.tensor())) << "node " << shown[i];
    for (int variable = 0; variable < std::ssize(variables); ++variable)
      ASSERT_TRUE(same(variables[variable].tensor(), array(latest(variable)).tensor()))
          << "variable " << variable;
  }

 private:
  enum class Leaf : std::uint8_t { no, argument, variable };
  using Trace = std::function<Value(const Values&)>;
  struct Node {
    Array array;
    Trace trace = {};
    Leaf leaf = Leaf::no;
    /// The variable that it is the first contents of, or that it is assigned to.
    int holds = -1;
    int assigns = -1;
  };

  const Array& array(int id) const { return nodes_[id].array; }
  int last() const { return static_cast<int>(nodes_.size()) - 1; }
  int recent() { return one_in(4) ? from(0, last()) : last(); }
  int add(Array array, Trace trace) { return nodes_.push_back({std::move(array), std::move(trace)}), last(); }
  int latest(int variable) const {
    int id = last();
    while (nodes_[id].holds != variable) --id;
    return id;
  }

  Shape new_shape() {
    Shape shape;
    for (int axes = from(1, 4); axes > 0 && shape.size() < 100; --axes) shape.push_back(new_size());
    return shape;
  }
  int new_size() { return one_of({1, 2, 2, 3, 4, 5, 6, 8, 12, 17, 20}); }
  Array integers(const Shape& shape, std::int64_t low, std::int64_t high) {
    return naive::tabulate(shape, [&](const Point&) { return tape_.constant(from(low, high)); });
  }
  int leaf(const Shape& shape) {
    const bool is_variable = one_in(3);
    nodes_.push_back({integers(shape, -2, 2),
                      {},
                      is_variable ? Leaf::variable : Leaf::argument,
                      is_variable ? variables_++ : -1});
    return last();
  }
  /// Whole numbers below `limit`, as reals.
  int indices(const Shape& shape, std::int64_t limit) {
    nodes_.push_back({integers(shape, 0, limit - 1), {}, Leaf::argument});
    const int id = last();
    return add(tape_.detach(array(id)), [=](const Values& v) { return detach(v[id]); });
  }

  int reshaped(int x, const Shape& shape) {
    return add({shape, array(x).elements}, [=](const Values& v) { return reshape(v[x], shape); });
  }
  int permuted(int x, const std::vector<int>& axes) {
    return add(naive::permute(array(x), axes), [=](const Values& v) { return permute(v[x], axes); });
  }
  int expanded(int x, const Shape& shape) {
    return add(naive::broadcast_to(array(x), shape),
               [=](const Values& v) { return broadcast_to(v[x], shape); });
  }
  int sliced(int x, int axis, int first, int count, int step) {
    return add(naive::window(array(x), axis, first, count, step, nullptr), [=](const Values& v) {
      return slice(v[x], axis, first, first + (count - 1) * step + 1, step);
    });
  }
  int joined(const std::vector<int>& parts, int axis) {
    std::vector<Array> arrays;
    arrays.reserve(parts.size());
    for (const int part : parts) arrays.push_back(array(part));
    return add(naive::cat(arrays, axis), [=](const Values& v) {
      Values values;
      for (const int part : parts) values.push_back(v[part]);
      return cat(values, axis);
    });
  }

  /// A node of this shape: a view of an earlier one if there is one of its size, else a new leaf.
  int fitting(const Shape& shape) {
    for (int id = from(0, last()); id >= 0 && !one_in(8); --id) {
      if (array(id).shape.size() != shape.size()) continue;
      const std::vector<int> axes = order(shape.rank());
      Shape before = shape;
      for (int axis = 0; axis < shape.rank(); ++axis) before[axes[axis]] = shape[axis];
      return permuted(reshaped(id, before), axes);
    }
    Shape thin = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) thin[axis] = one_in(4) ? 1 : shape[axis];
    return expanded(leaf(thin), shape);
  }

  int extend(int x) {
    const Shape shape = array(x).shape;
    const int axis = from(0, shape.rank() - 1);
    const int size = static_cast<int>(shape[axis]);
    switch (from(0, 15)) {
      case 0: return reshaped(x, factors(shape.size()));
      case 1: return permuted(x, order(shape.rank()));
      case 2: x = reshaped(x, factors(shape.size())); return permuted(x, order(array(x).shape.rank()));
      case 3: {
        const int first = from(0, size - 1);
        const int step = one_of({1, 1, 2, 3});
        return sliced(x, axis, first, from(1, (size - first + step - 1) / step), step);
      }
      case 4: return padded(x, axis);
      case 5: return concatenated(x, axis);
      case 6:
      case 7: return arithmetic(x);
      case 8: return reduced(x, axis);
      case 9: return gathered(x, axis);
      case 10: return scattered(x, axis);
      case 11: {
        const int count = from(1, size);
        const bool largest = one_in(2);
        return add(naive::top(array(x), count, axis, largest),
                   [=](const Values& v) { return topk(v[x], count, axis, largest).values; });
      }
      case 12: return product(x);
      case 13: return assigned();
      default: return differentiated(x);
    }
  }

  int padded(int x, int axis) {
    const int size = static_cast<int>(array(x).shape[axis]);
    const int before = from(std::max(-2, 1 - size), 3);
    const int after = from(std::max(-2, 1 - size - before), 3);
    const double fill = from(0, 1);
    return add(naive::window(array(x), axis, -before, size + before + after, 1, tape_.constant(fill)),
               [=](const Values& v) { return pad(v[x], axis, before, after, fill); });
  }

  /// Of other tensors, or of many slices of `x`, which may overlap.
  int concatenated(int x, int axis) {
    const Shape shape = array(x).shape;
    const bool of_slices = one_in(2);
    std::vector<int> parts;
    for (int left = of_slices ? one_of({2, 7, 40}) : from(2, 6); left > 0; --left) {
      const int count = std::min(from(1, 2), static_cast<int>(shape[axis]));
      parts.push_back(of_slices       ? sliced(x, axis, from(0, shape[axis] - count), count, 1)
                      : parts.empty() ? x
                                      : fitting(with(shape, axis, from(1, 3))));
    }
    return joined(parts, axis);
  }

  int arithmetic(int x) {
    const int y = fitting(array(x).shape);
    const int kind = from(0, 2);
    const auto element = [&](const Point& at) {
      const Scalar a = array(x)[at];
      const Scalar b = array(y)[at];
      return kind == 0 ? tape_.add(a, b) : kind == 1 ? tape_.multiply(a, b) : a->value < b->value ? b : a;
    };
    return add(naive::tabulate(array(x).shape, element), [=](const Values& v) {
      return kind == 0 ? v[x] + v[y] : kind == 1 ? v[x] * v[y] : where(v[x] < v[y], v[y], v[x]);
    });
  }

  int reduced(int x, int axis) {
    if (one_in(3)) {
      const auto larger = [](Scalar a, Scalar b) { return a->value < b->value ? b : a; };
      return add(tape_.detach(naive::reduce(array(x), axis, larger)),
                 [=](const Values& v) { return detach(amax(v[x], axis, true)); });
    }
    std::vector axes{axis};
    if (axis > 0 && one_in(2)) axes.push_back(from(0, axis - 1));
    Array total = array(x);
    for (const int along : axes) total = naive::reduce(total, along, tape_.adding());
    return add(total, [=](const Values& v) { return sum(v[x], axes, true); });
  }

  /// Indices along `axis` of `shape`, which the other axes may share or cover only in part.
  int indices_into(const Shape& shape, int axis) {
    Shape covered = with(shape, axis, one_of({1, 3, 17, 40}));
    Shape own = covered;
    for (int other = 0; other < shape.rank(); ++other) {
      if (other != axis && one_in(6)) own[other] = covered[other] = from(1, shape[other]);
      if (other != axis && one_in(2)) own[other] = 1;
    }
    return expanded(indices(own, shape[axis]), covered);
  }

  int gathered(int x, int axis) {
    const Shape shape = array(x).shape;
    if (one_in(2)) {
      const int i = indices_into(shape, axis);
      return add(naive::gather(array(x), axis, array(i)),
                 [=](const Values& v) { return gather(v[x], axis, cast(v[i], DType::i64)); });
    }
    const int i = indices({one_of({1, 5, 40})}, shape[axis]);
    const auto element = [&](const Point& at) {
      return array(x)[with(at, axis, naive::index_in(array(i), {at[axis]}))];
    };
    return add(naive::tabulate(with(shape, axis, array(i).shape[0]), element),
               [=](const Values& v) { return index_select(v[x], axis, cast(v[i], DType::i32)); });
  }

  int scattered(int x, int axis) {
    const int i = indices_into(array(x).shape, axis);
    const int source = fitting(array(i).shape);
    const bool adds = one_in(2);
    const naive::Combine combine = adds ? tape_.adding() : [](Scalar, Scalar next) { return next; };
    return add(naive::scatter(array(x), axis, array(i), array(source), combine), [=](const Values& v) {
      return (adds ? scatter_add : scatter)(v[x], axis, cast(v[i], DType::i32), v[source]);
    });
  }

  int product(int x) {
    if (array(x).shape.rank() == 1) x = reshaped(x, array(x).shape.inserted(0, 1));
    const Shape shape = array(x).shape;
    const bool on_left = one_in(2);
    const int last = shape.rank() - 1;
    const Shape other = on_left ? with(with(shape, last - 1, shape[-1]), last, new_size())
                                : with(with(shape, last, shape[-2]), last - 1, new_size());
    const int y = fitting(other);
    const int a = on_left ? x : y;
    const int b = on_left ? y : x;
    return add(tape_.matmul(array(a), array(b)), [=](const Values& v) { return matmul(v[a], v[b]); });
  }

  int assigned() {
    if (variables_ == 0) return last();
    const int variable = from(0, variables_ - 1);
    const int old = latest(variable);
    const Shape shape = array(old).shape;
    int next = one_in(3) ? fitting(shape) : one_in(3) ? arithmetic(old) : old;
    while (next == old || one_in(3)) next = scattered(next, from(0, shape.rank() - 1));
    add(tape_.detach(array(next)), [=](const Values& v) { return v[next]; });
    nodes_.back().holds = nodes_.back().assigns = variable;
    return last();
  }

  int differentiated(int y) {
    int x = from(0, y);
    while (nodes_[x].leaf == Leaf::no) --x;
    y = arithmetic(y);
    return add(tape_.gradient(array(y), array(x)),
               [=](const Values& v) { return gradient(sum(v[y]), v[x]); });
  }

  DType dtype_;
  naive::Tape tape_;
  std::deque<Node> nodes_;
  int variables_ = 0;
};

/// A GPU compiles each graph, so it takes fewer.
unsigned graph_count(Device device) { return random_graphs / (device.is_cuda() ? 10 : 1); }

DEVICE_TEST(RandomGraphs, EqualTheNaiveEvaluator) {
  for (unsigned seed = 0; seed < graph_count(device); ++seed)
    ASSERT_NO_FATAL_FAILURE(RandomGraph(seed).check({.device = device, .plain = seed % 7 == 6}))
        << "seed " << seed;
}

/// The element of the source that lands at `position` when `shape` is permuted by `order`.
std::int64_t source_of(std::int64_t position, const Shape& shape, const std::vector<int>& order) {
  Point at(order.size());
  for (std::size_t axis = order.size(); axis-- > 0; position /= shape[order[axis]])
    at[order[axis]] = position % shape[order[axis]];
  return static_cast<std::int64_t>(Array{shape, {}}.offset(at));
}

// Of tensors in memory, and of a count that passes 32 bits and so is only ever computed.
DEVICE_TEST(RandomGraphs, ChainsOfReshapesAndPermutationsMoveEveryElement) {
  for (unsigned seed = 0; seed < graph_count(device); ++seed) {
    Dice dice(seed);
    const bool stored = seed % 2 == 0;
    std::int64_t size = 1;
    while (size < (stored ? 20'000 : std::int64_t{1} << 31)) size *= dice.one_of({2, 2, 3, 4, 5, 7});
    std::vector<std::pair<Shape, std::vector<int>>> chain(dice.from(2, 6));
    for (auto& [shape, order] : chain) shape = dice.factors(size), order = dice.order(shape.rank());

    const std::int64_t step = size / 97 + 1;
    std::vector<double> expected;
    for (std::int64_t position = 0; position < size; position += step) {
      std::int64_t source = position;
      for (const auto& [shape, order] : chain | std::views::reverse) source = source_of(source, shape, order);
      expected.push_back(static_cast<double>(source));
    }
    const Variable memory(Tensor::empty({stored ? size : 1}, DType::i64));
    if (stored) Step([&] { memory.assign(arange(size, DType::i64)); }, {.device = device})();
    const auto function = [&] {
      Value x = stored ? Value(memory) : arange(size, DType::i64);
      for (const auto& [shape, order] : chain) x = permute(reshape(x, shape), order);
      // A result is computed whole, and so with every loop.
      return std::pair(slice(reshape(x, {-1}), 0, 0, size, step), stored ? x : Value(0));
    };
    const Results results = run_once(device, function);
    ASSERT_TRUE(same(results[0], list_of(expected))) << "seed " << seed;
    const std::vector<std::int64_t> whole = results[1].to_vector<std::int64_t>();
    for (std::size_t i = 0; stored && i < expected.size(); ++i)
      ASSERT_EQ(whole[i * step], expected[i]) << "seed " << seed;
  }
}

DEVICE_TEST(RandomGraphs, TwoTransposesWithAReshapeBetween) {
  naive::Tape tape;
  double next = 0;
  const Array x = naive::tabulate({20, 3920}, [&](const Point&) { return tape.constant(next++); });
  const Array y = naive::permute({{16, 4900}, naive::permute(x, {1, 0}).elements}, {1, 0});
  const auto function = [](Value v) {
    return reshape(transpose(reshape(transpose(v, 0, 1), {16, 4900}), 0, 1), {5, 80, 196});
  };
  for (const bool plain : {false, true})
    EXPECT_TRUE(same(Step(function, {.device = device, .plain = plain})(x.tensor()),
                     y.tensor().reshape({5, 80, 196})));
}

DEVICE_TEST(RandomGraphs, GradientsThroughAScrambledTensor) {
  const Shape shape{17, 1, 2, 511};
  const auto scrambled = [](Value x) { return permute(reshape(x, {511, 2, 1, 17}), {3, 2, 1, 0}); };
  naive::Tape tape;
  Dice dice(0);
  const Array x = naive::tabulate(shape, [&](const Point&) { return tape.constant(dice.from(-2, 2)); });
  const Array once = naive::permute({{1, 2, 511, 17}, x.elements}, {3, 0, 1, 2});
  const Array twice = naive::permute({{511, 2, 1, 17}, once.elements}, {3, 2, 1, 0});
  const Array y = naive::tabulate(shape, [&](const Point& at) { return tape.multiply(once[at], twice[at]); });
  const auto function = [&](Value v) {
    const Value first = permute(reshape(v, {1, 2, 511, 17}), {3, 0, 1, 2});
    return gradient(sum(first * scrambled(first)), v);
  };
  for (const DType dtype : {DType::f32, DType::bf16})
    EXPECT_TRUE(same(run_once(device, function, x.tensor(dtype)), tape.gradient(y, x).tensor()));
}

}  // namespace
}  // namespace lamina::test::random_graphs_test
