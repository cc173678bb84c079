// What the fixtures of reals leave out: integers, edges, errors and draws.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/support.hpp"

namespace lamina::test::array_ops_test {
namespace {

using Integers = std::vector<std::int64_t>;

DEVICE_TEST(Integers, DivideTowardsMinusInfinity) {
  const auto both = [](Value a, Value b) { return std::array{floor_divide(a, b), a % b}; };
  for (const DType dtype : {DType::i32, DType::i64, DType::bf16, DType::f16, DType::f64}) {
    const Results found =
        run_once(device, both, list_of({7, -7, 7, -7, 6, 5}, dtype), list_of({2, 2, -2, -2, -3, -1}, dtype));
    EXPECT_EQ(found[0].dtype(), dtype);
    EXPECT_TRUE(same(found[0], list_of({3, -4, -4, 3, -2, -5})));
    EXPECT_TRUE(same(found[1], list_of({1, 1, -1, -1, 0, 0})));
  }
  constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
  const Results edges =
      run_once(device, both, Tensor({2}, Integers{lowest, lowest}), Tensor({2}, Integers{-1, 3}));
  EXPECT_EQ(edges[0].to_vector<std::int64_t>(), (Integers{lowest, -3'074'457'345'618'258'603}));
  EXPECT_EQ(edges[1].to_vector<std::int64_t>(), (Integers{0, 1}));
  EXPECT_TRUE(throws(
      [&] { run_once(device, both, list_of({1}, DType::u8), list_of({0}, DType::u8)), device.synchronize(); },
      {"divided by zero"}));
  // 0.1 is a little more than a tenth.
  const Results reals = run_once(device, both, list_of({1, 1}), list_of({0.1, 0}));
  EXPECT_TRUE(same(reals[0], list_of({9, INFINITY})));
  EXPECT_TRUE(near(reals[1], list_of({0.1, NAN})));
}

DEVICE_TEST(Integers, HaveBitOperations) {
  const auto all = [](Value a, Value b) { return stack({a & b, a | b, a ^ b, ~a, a << b, a >> b}, 0); };
  EXPECT_TRUE(
      same(run_once(device, all, list_of({12, -12, -5}, DType::i32), list_of({2, 1, 32}, DType::i32)),
           tensor_of({6, 3}, {0, 0, 32, 14, -11, -5, 14, -11, -37, -13, 11, 4, 48, -24, 0, 3, -6, -1})));
  const Tensor bytes = run_once(device, all, list_of({0xc3}, DType::u8), list_of({2}, DType::u8));
  EXPECT_EQ(bytes.dtype(), DType::u8);
  EXPECT_TRUE(same(bytes, tensor_of({6, 1}, {2, 0xc3, 0xc1, 0x3c, 0x0c, 0x30})));
  const Tensor truths = run_once(
      device, [](Value a, Value b) { return stack({a & b, a ^ b, ~a, ~(a ^ true)}, 0); },
      list_of({1, 1, 0}, DType::boolean), list_of({1, 0, 0}, DType::boolean));
  EXPECT_EQ(truths.dtype(), DType::boolean);
  EXPECT_TRUE(same(truths, tensor_of({4, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 0})));
  EXPECT_TRUE(throws([&] { run_once(device, [](Value x) { return x & 1; }, list_of({1})); }, {"&", "f64"}));
}

DEVICE_TEST(Integers, DoNotWrapInEinsum) {
  const auto squared = [](Value x) { return einsum("i,i", {x, x}); };
  EXPECT_EQ(run_once(device, squared, list_of({200, 100}, DType::u8)).item(), 50'000);
  EXPECT_EQ(run_once(device, squared, list_of({1e5, 1e5}, DType::i32)).item(), 2e10);
}

DEVICE_TEST(Integers, WrapAroundInsideAFusedKernel) {
  Integers expected;
  for (unsigned at = 0; at < 100'000; ++at)
    expected.push_back((static_cast<int>(at * at + at) % 4999 + 4999) % 4999);
  const auto hashes = [] { return (square(arange(100'000)) + arange(100'000)) % 4999; };
  EXPECT_EQ(run_once(device, hashes).to_vector<std::int64_t>(), expected);
}

DEVICE_TEST(Cumsum, IsExactAtEveryLength) {
  for (const int length : {1, 15, 16, 17, 256, 257, 5000}) {
    const Tensor x = random_integers({length}, 0, 255, length, DType::u8);
    Integers expected = x.to_vector<std::int64_t>();
    std::partial_sum(expected.begin(), expected.end(), expected.begin());
    EXPECT_EQ(
        run_once(device, [](Value in) { return cumsum(in, 0); }, x).to_vector<std::int64_t>(), expected);
  }
  EXPECT_TRUE(same(run_once(
                       device, [](Value in) { return cumsum(in, 0); }, list_of({1, 2, INFINITY, 3})),
                   list_of({1, 3, INFINITY, INFINITY})));
}

TEST(Einsum, KeepsIntegersAndNamesAMisfit) {
  const Tensor x = tensor_of({2, 2}, {1 << 25, 1, 0, 1}, DType::i64);
  const auto of = [&](const char* equation) {
    return run_once(Device::cpu(), [&](Value a) { return einsum(equation, {a, slice(a, 1, 0, 2)}); }, x)[0];
  };
  EXPECT_EQ(of("ij,jk").to_vector<std::int64_t>(), (Integers{1LL << 50, (1 << 25) + 1, 0, 1}));
  for (const auto& [equation, cause] : std::map<std::string, std::string>{{"ij", "1 operand"},
                                                                          {"ijk,jk", "3 subscript"},
                                                                          {"i1,jk", "letter"},
                                                                          {"ij,jk->iz", "'z'"},
                                                                          {"ij,jk->ii", "'i'"}}) {
    const std::string text = equation;
    EXPECT_TRUE(throws([&] { of(text.c_str()); }, {"einsum", equation, cause}));
  }
  EXPECT_TRUE(throws(
      [&] { run_once(Device::cpu(), [](Value a) { return einsum("ij,ij", {a, full({2, 3}, 1)}); }, x); },
      {"size 3"}));
}

DEVICE_TEST(Random, IntegersTakeBoundsThatAreValues) {
  const Random random(1);
  Step draw([&](Value high) { return random.integers({300, 2}, -1, high); }, {.device = device});
  const Integers drawn = draw(list_of({0, 3}, DType::i32)).to_vector<std::int64_t>();
  std::map<std::int64_t, int> counts;
  for (std::size_t at = 0; at < drawn.size(); at += 2) {
    EXPECT_EQ(drawn[at], -1);
    ++counts[drawn[at + 1]];
  }
  EXPECT_EQ(counts.size(), 4U);
  for (const std::int64_t number : {-1, 0, 1, 2}) EXPECT_NEAR(counts[number], 75, 30);
  EXPECT_TRUE(
      throws([&] { draw(list_of({-1, 3}, DType::i32)), device.synchronize(); }, {"integers", "1 to 2^48"}));
}

DEVICE_TEST(Distributions, SampleAndAllowImpossibleClasses) {
  const Random random(1);
  const auto moments = [&](Value centre, Value deviation) {
    const Value x = Normal{broadcast_to(centre, {20'000}), deviation}.sample(random);
    return stack({mean(x), sqrt(var(x)), gradient(mean(square(x)), deviation)}, 0);
  };
  EXPECT_TRUE(
      near(run_once(device, moments, tensor_of({}, {1}), tensor_of({}, {2})), list_of({1, 2, 4}), 0.03));
  const auto entropy = [](Value logits) {
    const Value value = Categorical{logits}.entropy();
    return cat({unsqueeze(value, 0), gradient(value, logits)}, 0);
  };
  EXPECT_TRUE(near(run_once(device, entropy, list_of({3, -INFINITY, 3})), list_of({std::log(2), 0, 0, 0})));
}

TEST(Initializers, OrthogonalHasOrthonormalRowsOrColumns) {
  for (const Shape& shape : {Shape{3, 2, 4}, Shape{9, 4}, Shape{5, 5}}) {
    const auto gram = [&](Value weight) {
      const Value matrix = reshape(weight, {shape[0], -1});
      const Value wide = shape[0] > matrix.shape()[1] ? transpose(matrix, 0, 1) : matrix;
      return linear(wide, wide) - 4 * one_hot(arange(wide.shape()[0]), wide.shape()[0]);
    };
    for (const double error : run_once(Device::cpu(), gram, orthogonal(2)(shape, 1)).to_vector<double>())
      EXPECT_NEAR(error, 0, 1e-13);
  }
  EXPECT_FALSE(same(orthogonal()({3, 3}, 1), orthogonal()({3, 3}, 2)));
  EXPECT_TRUE(throws([] { orthogonal()({3}, 1); }, {"orthogonal", "[3]"}));
}

TEST(Initializers, DiracPassesChannelsOn) {
  const Tensor x = random_tensor({1, 4, 3, 5}, 1);
  const auto pass = [](Value in, Value filter) {
    return convolution(in, filter, {.padding = {1, 2}, .groups = 2});
  };
  const std::vector<double> found =
      run_once(Device::cpu(), pass, x, dirac(2)({6, 2, 3, 5}, 0)).to_vector<double>();
  std::vector<double> expected = x.to_vector<double>();
  expected.insert(expected.begin() + 30, 15, 0);
  expected.resize(90);
  EXPECT_EQ(found, expected);
}

TEST(Sigmoid, KeepsItsDigitsOverAllFloats) {
  std::vector<double> xs{-INFINITY, -1e30, -104, 1e30, INFINITY};
  for (int at = -8700; at < 2000; ++at) xs.push_back(static_cast<float>(at / 100.0));
  const std::vector<double> found =
      run_once(
          Device::cpu(), [](Value x) { return sigmoid(x); }, list_of(xs, DType::f32))
          .to_vector<double>();
  for (std::size_t at = 0; at < xs.size(); ++at) {
    const double exact = static_cast<float>(1 / (1 + std::exp(-xs[at])));
    EXPECT_NEAR(found[at], exact, 2.5e-7 * exact) << xs[at];
  }
}

DEVICE_TEST(Overlap, IntersectionOverUnionAveragesTheClassesPresent) {
  // The predictions are 0 1 1 2, and all 0.
  const Tensor logits = tensor_of({2, 4, 4}, {1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0,
                                              1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  const Tensor labels = tensor_of({2, 4}, {0, 1, 0, 1, 0, 0, 0, 0}, DType::u8);
  EXPECT_NEAR(run_once(device, intersection_over_union(), logits, labels).item(),
              ((1 / 2.0 + 1 / 3.0) / 3 + 1) / 2, 1e-12);
  EXPECT_NEAR(run_once(device, intersection_over_union({.background = false}), logits, labels).item(),
              (1 / 3.0 / 2 + 1) / 2, 1e-12);
  const Tensor scores = tensor_of({1, 1, 3}, {2, 1, -1});
  EXPECT_EQ(
      run_once(device, intersection_over_union(), scores, tensor_of({1, 3}, {1, 0, 0}, DType::u8)).item(),
      0.5);
  EXPECT_TRUE(throws(
      [&] {
        run_once(device, dice_loss(), scores, tensor_of({1, 3}, {255, 0, 0}, DType::u8)),
            device.synchronize();
      },
      {"dice_loss", "from 0 to 1"}));
}

}  // namespace
}  // namespace lamina::test::array_ops_test
