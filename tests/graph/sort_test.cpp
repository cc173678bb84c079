#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support.hpp"

namespace lamina::test::sort_test {
namespace {

/// Against std::stable_sort, with NaN as the largest.
void expect_sorts(const Tensor& x, std::int64_t count, bool largest, Device device) {
  const std::int64_t length = x.shape()[1];
  const std::vector<double> all = x.to_vector<double>();
  std::vector<double> expected;
  for (const double* row = all.data(); row != all.data() + all.size(); row += length) {
    std::vector<int> order(length);
    std::iota(order.begin(), order.end(), 0);
    const auto less = [=](int a, int b) {
      return !std::isnan(row[a]) && (std::isnan(row[b]) || row[a] < row[b]);
    };
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return largest ? less(b, a) : less(a, b); });
    expected.insert(expected.end(), order.begin(), order.begin() + count);
  }
  const auto function = [=](Value v) { return topk(v, count, -1, largest).indices; };
  EXPECT_TRUE(same(run_once(device, function, x), tensor_of({x.shape()[0], count}, expected)))
      << "the top " << count << " of " << x.shape() << " in " << to_string(x.dtype());
}

// Several rows to a block, one chunk, winners of winners, and merged chunks.
DEVICE_TEST(Sort, RowsOfAnyLength) {
  const std::vector<std::array<int, 3>> cases{
      {3, 1, 1},    {700, 5, 2},     {9, 64, 64},      {5, 513, 1},     {2, 2048, 700},
      {3, 2049, 3}, {1, 50'257, 50}, {1, 11'000, 512}, {2, 9000, 9000}, {1, 2049, 513}};
  for (int seed = 0; const auto& [rows, length, count] : cases) {
    const DType dtype =
        std::array{DType::f32, DType::i32, DType::bf16, DType::f64, DType::u8, DType::i64, DType::f16}.at(
            ++seed % 7);
    expect_sorts(random_integers({rows, length}, dtype == DType::u8 ? 0 : -200, 200, seed, dtype), count,
                 seed % 2 == 0, device);
  }
}

DEVICE_TEST(Sort, RowsThatAreInOrderAlready) {
  std::vector<double> rising(5000);
  std::iota(rising.begin(), rising.end(), -100);
  for (const bool largest : {false, true})
    expect_sorts(tensor_of({1, 5000}, rising, DType::f32), 20, largest, device);
}

DEVICE_TEST(Sort, SpecialValues) {
  const std::vector<double> row{0.0, -0.0, NAN, HUGE_VAL, -NAN, -HUGE_VAL, 0.0, -1e-30, 1e-30, NAN, -3, -0.0};
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const bool largest : {false, true})
      expect_sorts(tensor_of({1, 12}, row, dtype), 12, largest, device);
  }
}

DEVICE_TEST(Sort, IntegersPastTheDigitsOfADouble) {
  constexpr std::int64_t large = std::int64_t{1} << 62;
  const Tensor x({4}, std::vector{large, -large, large + 1, -large - 1});
  EXPECT_TRUE(same(run_once(device, [](Value v) { return topk(v, 4).indices; }, x), list_of({2, 0, 1, 3})));
}

}  // namespace
}  // namespace lamina::test::sort_test
