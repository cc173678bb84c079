#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support.hpp"

namespace lamina::test::elementwise_test {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

using Formula = std::function<double(double, double)>;
using Traced = std::function<Value(Value, Value)>;

/// Checks `op` on operands of shapes [3, 1, 5] and [4, 1], against `formula` and finite differences.
void add(const std::string& name, const Traced& op, const Formula& formula) {
  add_device_test("ElementwiseValues", name, [=](Device device) {
    for (const Precision precision : {Precision::f64, Precision::f32}) {
      const DType dtype = precision == Precision::f64 ? DType::f64 : DType::f32;
      const Tensor a = random_tensor({3, 1, 5}, 1, dtype);
      const Tensor b = random_tensor({4, 1}, 2, dtype);
      const std::vector<double> left = a.to_vector<double>();
      const std::vector<double> right = b.to_vector<double>();
      std::vector<double> expected(60);
      for (int i = 0; i < 60; ++i) expected[i] = formula(left[i / 20 * 5 + i % 5], right[i / 5 % 4]);
      const Tensor actual = run_once(device, op, a, b);
      EXPECT_EQ(actual.dtype(), dtype);
      EXPECT_TRUE(near(actual, tensor_of({3, 4, 5}, expected), tolerance_of(precision)));
    }
  });
  add_device_test("ElementwiseGradients", name, [=](Device device) {
    const auto layer = [&](Scope& self, Value a) {
      return op(a, self.parameter("b", {4, 1}, uniform(-1, 1)));
    };
    const GradientReport report = check_gradients(input(1, 5) | layer, {.device = device});
    EXPECT_TRUE(report) << report;
  });
}

/// A function of one operand, which is given `a * b + shift`.
void add(const std::string& name, Value (*op)(Value), double (*formula)(double), double shift = 0) {
  add(
      name, [=](Value a, Value b) { return op(a * b + shift); },
      [=](double a, double b) { return formula(a * b + shift); });
}

/// An expression that means the same for numbers and for values.
void add(const std::string& name, const auto& expression) {
  add(name, Traced(expression), Formula(expression));
}

bool add_ops() {
  add("add", [](auto a, auto b) { return a + b; });
  add("subtract", [](auto a, auto b) { return a - b; });
  add("multiply", [](auto a, auto b) { return a * b; });
  add("divide", [](auto a, auto b) { return a / (b + 2); });
  add("negate", [](auto a, auto b) { return -(a * b); });
  add("pow", [](auto a, auto b) {
    using std::pow;
    return pow(a + 2, 3 * b) + pow(a, 3) + pow(2, b) + pow(b + 2, -0.5);
  });
  add("maximum", Traced(maximum), [](double a, double b) { return std::max(a, b); });
  add("minimum", Traced(minimum), [](double a, double b) { return std::min(a, b); });
  add(
      "where", [](Value a, Value b) { return where(a < b, a * a, b); },
      [](double a, double b) { return a < b ? a * a : b; });
  add("square", square, [](double x) { return x * x; });
  add("sqrt", sqrt, std::sqrt, 1.5);
  add("rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 1.5);
  add("exp", exp, std::exp);
  add("log", log, std::log, 1.5);
  add("log1p", log1p, std::log1p, 0.5);
  add("expm1", expm1, std::expm1);
  add("erf", erf, std::erf);
  add("sin", sin, std::sin, 2);
  add("cos", cos, std::cos, 2);
  add("tanh", tanh, std::tanh);
  add("abs", abs, std::fabs);
  add("relu", relu, [](double x) { return std::max(x, 0.0); });
  add("sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
  return true;
}

const bool ops_added = add_ops();

DEVICE_TEST(Elementwise, ComparesAndCombines) {
  const auto all = [](Value a, Value b) {
    return std::vector{(a < b), a <= b,         (a > b),        a >= b,  a == b,
                       a != b,  a > 1 && b > 1, a > 2 || a < b, !(a < b)};
  };
  const Results results = run_once(device, all, list_of({1, 2, 3, nan}), list_of({2}));
  const std::vector<std::vector<double>> expected{{1, 0, 0, 0}, {1, 1, 0, 0}, {0, 0, 1, 0},
                                                  {0, 1, 1, 0}, {0, 1, 0, 0}, {1, 0, 1, 1},
                                                  {0, 1, 1, 0}, {1, 0, 1, 0}, {0, 1, 1, 1}};
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(results[i].dtype(), DType::boolean);
    EXPECT_TRUE(same(results[i], list_of(expected[i]))) << "result " << i;
  }
}

DEVICE_TEST(Elementwise, KinksHavePyTorchsGradients) {
  const auto slopes = [](Value x) {
    const std::vector<Value> ys{relu(x), abs(x), maximum(x, 0), minimum(x, 0), pow(x, 0), pow(x, 2)};
    std::vector<Value> results;
    results.reserve(ys.size());
    for (const Value y : ys) results.push_back(gradient(sum(y), x));
    return cat(results, 0);
  };
  EXPECT_TRUE(same(run_once(device, slopes, list_of({-1, 0, 1})),
                   list_of({0, 0, 1, -1, 0, 1, 0, 0.5, 1, 1, 0.5, 0, 0, 0, 0, -2, 0, 2})));
  const auto along_exponent = [](Value base, Value power) { return gradient(sum(pow(base, power)), power); };
  EXPECT_TRUE(same(run_once(device, along_exponent, list_of({0, 1}), list_of({2, 2})), list_of({0, 0})));
}

DEVICE_TEST(Elementwise, NaNIsNotSwallowed) {
  const auto all = [](Value x) {
    return cat({relu(x), maximum(x, 0), maximum(0, x), minimum(x, 0), minimum(0, x), x * 0}, 0);
  };
  for (const DType dtype : {DType::f64, DType::f32, DType::bf16}) {
    EXPECT_TRUE(same(run_once(device, all, list_of({nan}, dtype)), Tensor::full({6}, nan)));
  }
}

DEVICE_TEST(Elementwise, ExtremeArgumentsSaturate) {
  const auto all = [](Value x) {
    return cat({sigmoid(x), gradient(sum(sigmoid(x)), x), tanh(x), exp(x), log(relu(x) * 0)}, 0);
  };
  for (const DType dtype : {DType::f64, DType::f32}) {
    EXPECT_TRUE(near(run_once(device, all, list_of({-1000, 1000}, dtype)),
                     list_of({0, 1, 0, 0, -1, 1, 0, infinity, -infinity, -infinity})));
  }
}

TEST(Elementwise, TheCpuCastsRealsThatNoIntegerHoldsToTheLowest) {
  const auto as_integers = [](Value x) { return cast(x, DType::i32); };
  const Tensor reals = list_of({std::nan(""), 3e9, -infinity, -2.5});
  constexpr int lowest = std::numeric_limits<int>::min();
  EXPECT_EQ(run_once(Device::cpu(), as_integers, reals).to_vector<int>(),
            (std::vector{lowest, lowest, lowest, -2}));
}

DEVICE_TEST(Elementwise, TinyArgumentsKeepTheirDigits) {
  const auto all = [](Value x) { return cat({log1p(x), tanh(x), sin(x)}, 0); };
  EXPECT_TRUE(near(run_once(device, all, list_of({1e-20})), list_of({1e-20, 1e-20, 1e-20})));
}

DEVICE_TEST(Elementwise, LongOddSizesHaveNoGaps) {
  const Tensor a = random_integers({7, 10007}, -99, 99, 1, DType::f32);
  const Tensor b = random_integers({10007}, -99, 99, 2, DType::f32);
  std::vector<double> expected = a.to_vector<double>();
  const std::vector<double> row = b.to_vector<double>();
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = 2 * expected[i] - row[i % row.size()];
  EXPECT_TRUE(same(
      run_once(device, [](Value x, Value y) { return 2 * x - y; }, a, b), tensor_of(a.shape(), expected)));
}

}  // namespace
}  // namespace lamina::test::elementwise_test
