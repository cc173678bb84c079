#include <cmath>

#include "tests/support.hpp"

namespace lamina::test::types_test {
namespace {

TEST(Types, PromoteAsInPyTorch) {
  const Variable number(0.5);
  const auto check = [&] {
    const auto of = [](DType dtype) { return full({2}, 1, dtype); };
    for (const DType real : {DType::bf16, DType::f16, DType::f32, DType::f64}) {
      EXPECT_EQ((of(real) * 0.1).dtype(), real);
      EXPECT_EQ((2 - of(real)).dtype(), real);
      EXPECT_EQ((number * of(real)).dtype(), real);
      EXPECT_EQ(((1 - number) * of(real)).dtype(), real);
      EXPECT_EQ((of(DType::i64) + of(real)).dtype(), real);
      EXPECT_EQ(where(of(DType::boolean), of(real), 0.0).dtype(), real);
      EXPECT_EQ(mean(of(real)).dtype(), real);
    }
    EXPECT_EQ((of(DType::bf16) + of(DType::f32)).dtype(), DType::f32);
    EXPECT_EQ((of(DType::f16) + of(DType::f32)).dtype(), DType::f32);
    EXPECT_EQ((of(DType::f16) + of(DType::bf16)).dtype(), DType::f32);
    EXPECT_EQ(cat({of(DType::f64), of(DType::f16)}, 0).dtype(), DType::f64);
    EXPECT_EQ(matmul(of(DType::f16), of(DType::f32)).dtype(), DType::f32);
    EXPECT_EQ((of(DType::f32) + of(DType::f64)).dtype(), DType::f64);
    EXPECT_EQ((of(DType::u8) + of(DType::i32)).dtype(), DType::i32);
    EXPECT_EQ((of(DType::i32) + 1).dtype(), DType::i32);
    EXPECT_EQ((of(DType::i32) * 0.5).dtype(), DType::f32);
    EXPECT_EQ((of(DType::i32) / of(DType::i32)).dtype(), DType::f32);
    EXPECT_EQ(exp(of(DType::i32)).dtype(), DType::f32);
  };
  run_once(Device::cpu(), check);
}

DEVICE_TEST(Types, NumbersKeepTheirDigitsBesideDoubles) {
  const Variable number(0.1);
  const auto both = [&](Value x) { return cat({x * 0.1, x * number}, 0); };
  EXPECT_TRUE(same(run_once(device, both, list_of({1})), list_of({0.1, 0.1})));
}

DEVICE_TEST(Types, IntegersAreExact) {
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  const Tensor x(Shape{2}, std::vector<std::int64_t>{large, -7});
  const Results results = run_once(device, [](Value v) { return std::tuple(abs(v) * 2 + large, sum(v)); }, x);
  EXPECT_EQ(results[0].to_vector<std::int64_t>(), (std::vector<std::int64_t>{3 * large, large + 14}));
  EXPECT_EQ(results[1].to_vector<std::int64_t>(), std::vector<std::int64_t>{large - 7});
}

DEVICE_TEST(Types, IntegerDivisionIsTrue) {
  EXPECT_TRUE(same(
      run_once(device, [](Value x) { return x / 2; }, list_of({7, -1}, DType::i32)), list_of({3.5, -0.5})));
}

DEVICE_TEST(Types, SumsOfFlagsAndBytesDoNotWrap) {
  const auto sums = [](Value x) { return std::tuple(sum(x), sum(x > 0)); };
  const Results results = run_once(device, sums, Tensor::full({300}, 200, DType::u8));
  EXPECT_EQ(results[0].item(), 60000);
  EXPECT_EQ(results[1].item(), 300);
}

DEVICE_TEST(Types, CastsRoundAsInPyTorch) {
  // The last two lie halfway between neighbours in bf16, and go to the even one.
  const Tensor x = list_of({-2.75, 0, 0.5, 1 + 0x1p-8, 1 + 3 * 0x1p-8}, DType::f32);
  const auto casts = [](Value v) {
    return std::tuple(cast(v, DType::i32), cast(v, DType::boolean), cast(cast(v, DType::bf16), DType::f64));
  };
  const Results results = run_once(device, casts, x);
  EXPECT_TRUE(same(results[0], list_of({-2, 0, 0, 1, 1})));
  EXPECT_TRUE(same(results[1], list_of({1, 0, 1, 1, 1})));
  EXPECT_TRUE(same(results[2], list_of({-2.75, 0, 0.5, 1, 1 + 0x1p-6})));
}

// Each finite half, the midpoint above it, and the floats on both sides of that.
DEVICE_TEST(Types, FloatsRoundToTheNearestEvenHalf) {
  const auto half = [](int bits) {
    return bits < 1024 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, bits / 1024 - 25);
  };
  std::vector<double> given{NAN, HUGE_VAL, 1e30, -1e-40}, expected{NAN, HUGE_VAL, HUGE_VAL, 0};
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const float sign = bits % 3 == 0 ? -1 : 1;
    const double low = sign * half(bits), high = sign * (bits == 0x7bff ? HUGE_VAL : half(bits + 1));
    const auto middle = static_cast<float>(sign * (half(bits) + half(bits + 1)) / 2);
    given.insert(given.end(),
                 {low, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, 2 * middle)});
    expected.insert(expected.end(), {low, low, bits % 2 == 0 ? low : high, high});
  }
  const Tensor floats = list_of(given, DType::f32);
  const Tensor halves = run_once(device, [](Value x) { return cast(x, DType::f16); }, floats);
  EXPECT_TRUE(same(halves, list_of(expected)));
  EXPECT_TRUE(same(floats.to(DType::f16), list_of(expected)));
  EXPECT_TRUE(same(run_once(device, [](Value x) { return cast(x, DType::f32); }, halves), list_of(expected)));
}

DEVICE_TEST(Types, HalvesKeepTheirOwnRangeAndSumInFloat) {
  const auto all = [](Value x) {
    return std::tuple(mean(x), cast(cast(cast(x * 200.0, DType::bf16), DType::f16), DType::f32),
                      mean(cast(cast(x, DType::bf16), DType::f32)), var(x));
  };
  const Results results = run_once(device, all, Tensor::full({5000}, 327.5, DType::f16));
  EXPECT_EQ(results[0].item(), 327.5);
  EXPECT_EQ(results[1].to_vector<double>()[0], HUGE_VAL);
  EXPECT_EQ(results[2].item(), 328);
  EXPECT_EQ(results[3].item(), 0);
}

DEVICE_TEST(Types, WhatEasilyLeavesTheRangeOfF16IsFloat) {
  const auto all = [](Value x) {
    const Value small = x / 0x1p22;
    return std::vector{sum(x),
                       select(cumsum(x, 0), 0, -1),
                       prod(slice(x, 0, 0, 2)),
                       amax(square(x)),
                       amax(pow(x, 3)),
                       amax(exp(x / 32)),
                       var(stack({x, -x}, 0)),
                       amax(gradient(sum(rsqrt(small)) * 0x1p-10, small))};
  };
  const Results results = run_once(device, all, Tensor::full({256}, 1024, DType::f16));
  const std::array expected{0x1p18, 0x1p18, 0x1p20, 0x1p20, 0x1p30, std::exp(32), 0x1p20 * 512 / 511, -128.0};
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(near(results[i], tensor_of({}, {expected.at(i)}), tolerance_of(Precision::f32))) << i;
}

DEVICE_TEST(Types, AGradientHasTheTypeOfItsSource) {
  const auto slope = [](Value x) { return gradient(sum(square(cast(x, DType::f64))), x); };
  const Tensor result = run_once(device, slope, list_of({1, -3}, DType::f32));
  EXPECT_EQ(result.dtype(), DType::f32);
  EXPECT_TRUE(same(result, list_of({2, -6})));
}

}  // namespace
}  // namespace lamina::test::types_test
