#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/graph/loops.hpp"
#include "tests/support.hpp"

namespace lamina::test::reductions_test {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

using Group = std::vector<double>;

/// `fold` of the elements of `x` that share a position outside `axes`, which stay as size 1.
Tensor reduced(const Tensor& x, const std::vector<int>& axes, double (*fold)(const Group&)) {
  Shape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  std::vector<Group> groups(shape.size());
  const std::vector<double> values = x.to_vector<double>();
  std::size_t next = 0;
  for (const Index& index : indices_of(x.shape())) groups[offset_of(shape, index)].push_back(values[next++]);
  std::vector<double> results(groups.size());
  std::ranges::transform(groups, results.begin(), fold);
  return tensor_of(shape, results);
}

double total(const Group& group) { return std::accumulate(group.begin(), group.end(), 0.0); }
double average(const Group& group) { return total(group) / group.size(); }
double largest(const Group& group) { return std::ranges::max(group); }
double smallest(const Group& group) { return std::ranges::min(group); }
double first_largest(const Group& group) { return std::ranges::max_element(group) - group.begin(); }

DEVICE_TEST(Reductions, MatchLoopsOverAnyAxes) {
  const Tensor x = random_tensor({3, 4, 2, 5}, 1);
  for (const std::vector<int>& axes : {std::vector{0}, {-1}, {1, 2}, {3, 0, 2}, {0, 1, 2, 3}}) {
    const auto all = [&](Value v) {
      return std::array{sum(v, axes, true), mean(v, axes, true), amax(v, axes, true), amin(v, axes, true)};
    };
    const Results results = run_once(device, all, x);
    EXPECT_TRUE(near(results[0], reduced(x, axes, total)));
    EXPECT_TRUE(near(results[1], reduced(x, axes, average)));
    EXPECT_TRUE(same(results[2], reduced(x, axes, largest)));
    EXPECT_TRUE(same(results[3], reduced(x, axes, smallest)));
  }
}

DEVICE_TEST(Reductions, LongOddSumsAreExactOnIntegers) {
  const Tensor x = random_integers({67, 3, 331}, -9, 9, 1, DType::f32);
  for (const std::vector<int>& axes : {std::vector{0}, {2}, {0, 2}, {0, 1, 2}}) {
    EXPECT_TRUE(
        same(run_once(device, [&](Value v) { return sum(v, axes, true); }, x), reduced(x, axes, total)));
  }
}

DEVICE_TEST(Reductions, LongSumsDoNotStall) {
  const auto count = [](Value x) { return sum(x); };
  EXPECT_EQ(run_once(device, count, Tensor::full({4096}, 1, DType::bf16)).item(), 4096);
  // One running float total would be off by about 1%.
  EXPECT_NEAR(run_once(device, count, Tensor::full({1000000}, 0.1)).item(), 1e5, 1e5 * 1e-5);
}

TEST(Reductions, DropTheirAxesUnlessKept) {
  run_once(Device::cpu(), [] {
    const Value x = full({2, 3, 4}, 1);
    EXPECT_EQ(sum(x).shape(), Shape{});
    EXPECT_EQ(mean(x).shape(), Shape{});
    EXPECT_EQ(sum(x, {0, -1}).shape(), Shape{3});
    EXPECT_EQ(amax(x, 1).shape(), (Shape{2, 4}));
    EXPECT_EQ(argmax(x, -1).shape(), (Shape{2, 3}));
  });
}

DEVICE_TEST(Reductions, ArgmaxTakesTheFirstOfTies) {
  const Tensor x = random_integers({5, 70, 3}, -3, 3, 1, DType::f32);
  for (const int axis : {0, 1, -1}) {
    const Tensor result = run_once(device, [&](Value v) { return argmax(v, axis, true); }, x);
    EXPECT_FALSE(is_real(result.dtype()));
    EXPECT_TRUE(same(result, reduced(x, {axis}, first_largest)));
  }
}

DEVICE_TEST(Reductions, NaNWinsAndInfinityLoses) {
  const auto all = [](Value x) { return std::array{amax(x, 1), amin(x, 1), argmax(x, 1)}; };
  const Results results =
      run_once(device, all, tensor_of({2, 3}, {1, nan, 2, -infinity, -infinity, -infinity}));
  EXPECT_TRUE(same(results[0], list_of({nan, -infinity})));
  EXPECT_TRUE(same(results[1], list_of({nan, -infinity})));
  EXPECT_TRUE(same(results[2], list_of({1, 0})));
}

DEVICE_TEST(Reductions, FindAnExtremeOrANaNAnywhereInALongRow) {
  constexpr int length = 101;
  const auto all = [](Value x) { return std::array{amax(x, 1), amin(-x, 1)}; };
  for (const auto& [dtype, odd] :
       {std::pair{DType::f32, nan}, {DType::f64, nan}, {DType::f32, 9.0}, {DType::i64, 9.0}}) {
    std::vector<double> values = random_integers({length, length}, -8, 8, 1).to_vector<double>();
    for (int row = 0; row < length; ++row) values[row * length + row] = odd;
    const Results results = run_once(device, all, tensor_of({length, length}, values, dtype));
    EXPECT_TRUE(same(results[0], Tensor::full({length}, odd)));
    EXPECT_TRUE(same(results[1], Tensor::full({length}, -odd)));
  }
}

DEVICE_TEST(Reductions, TiesShareTheGradient) {
  const auto slope = [](Value x) { return gradient(amax(x, 0) + 10 * amin(x, 0), x); };
  EXPECT_TRUE(same(run_once(device, slope, list_of({3, 1, 3, 2, 1})), list_of({0.5, 5, 0.5, 0, 5})));
}

DEVICE_TEST(Reductions, SoftmaxMatchesItsFormula) {
  const auto both = [](Value x) { return std::pair(softmax(x, 0), log_softmax(x, 0)); };
  const Results results =
      run_once(device, both, tensor_of({3, 2}, {0, 1000, std::log(3), -infinity, -infinity, 1000}));
  EXPECT_TRUE(near(results[0], tensor_of({3, 2}, {0.25, 0.5, 0.75, 0, 0, 0.5})));
  EXPECT_TRUE(near(results[1], tensor_of({3, 2}, {std::log(0.25), std::log(0.5), std::log(0.75), -infinity,
                                                  -infinity, std::log(0.5)})));
}

DEVICE_TEST(Reductions, HaveRightGradients) {
  const auto all = [](Scope&, Value x) {
    return std::array{sum(x),          mean(x),          sum(x, {0, 2}), mean(x, -1, true),
                      amax(x, {1, 2}), amin(x, 0, true), softmax(x, 1),  log_softmax(x, -1)};
  };
  const GradientReport report = check_gradients(input(4, 5) | all, {.device = device});
  EXPECT_TRUE(report) << report;
}

DEVICE_TEST(Norm, NeitherOverflowsNorUnderflows) {
  const Tensor x = tensor_of({4, 2}, {3, -4, 3e30, 4e30, 3e-30, 4e-30, 0, 0}, DType::f32);
  const Results results = run_once(
      device,
      [](Value v) { return std::vector{norm(v, {1}), gradient(sum(norm(v, {1}, true)), v), norm(v)}; }, x);
  const std::vector<double> norms = results[0].to_vector<double>(), expected{5, 5e30, 5e-30, 0};
  for (int row = 0; row < 4; ++row) EXPECT_NEAR(norms[row], expected[row], 1e-6 * expected[row]);
  EXPECT_TRUE(near(results[1], tensor_of({4, 2}, {0.6, -0.8, 0.6, 0.8, 0.6, 0.8, 0, 0}), 1e-6));
  EXPECT_NEAR(results[2].item(), 5e30, 5e24);
}

DEVICE_TEST(Norm, GivesAGradientPenaltyWhereTheSlopeIsZero) {
  const auto slope_of_penalty = [](Value x, Value w) {
    const Value slope = gradient(sum(relu(sum(x * w, 1))), x);
    return gradient(mean(square(norm(slope, {1}) - 1)), w);
  };
  EXPECT_TRUE(near(
      run_once(device, slope_of_penalty, tensor_of({2, 2}, {-1, -1, 1, 2}), tensor_of({1, 2}, {0.5, 0.25})),
      tensor_of({1, 2}, {0.5 - 2 / std::sqrt(5), 0.25 - 1 / std::sqrt(5)})));
}

}  // namespace
}  // namespace lamina::test::reductions_test
