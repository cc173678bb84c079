#include "tests/graph/loops.hpp"
#include "tests/support.hpp"

namespace lamina::test::matmul_test {
namespace {

/// The product of two tensors of equal rank, whose leading axes broadcast.
Tensor product(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  for (int axis = 0; axis < shape.rank() - 2; ++axis) shape[axis] = std::max(shape[axis], b.shape()[axis]);
  shape[-1] = b.shape()[-1];
  const std::vector<double> left = a.to_vector<double>();
  const std::vector<double> right = b.to_vector<double>();
  std::vector<double> sums;
  for (const Index& index : indices_of(shape)) {
    Index row = index;
    Index column = index;
    row.back() = column[index.size() - 2] = 0;
    const std::int64_t row_start = offset_of(a.shape(), row);
    const std::int64_t column_start = offset_of(b.shape(), column);
    double total = 0;
    for (std::int64_t k = 0; k < a.shape()[-1]; ++k) {
      total += left[row_start + k] * right[column_start + k * shape[-1]];
    }
    sums.push_back(total);
  }
  return tensor_of(shape, sums);
}

DEVICE_TEST(Matmul, IsExactOnIntegers) {
  const std::vector<std::pair<Shape, Shape>> cases{{{1, 1}, {1, 1}},       {{5, 1}, {1, 7}},
                                                   {{1, 9}, {9, 1}},       {{67, 531}, {531, 35}},
                                                   {{3, 4, 5}, {3, 5, 2}}, {{2, 1, 3, 4}, {1, 3, 4, 5}}};
  for (const auto& [left, right] : cases) {
    for (const DType dtype : {DType::f64, DType::f32}) {
      const Tensor a = random_integers(left, -4, 4, 1, dtype);
      const Tensor b = random_integers(right, -4, 4, 2, dtype);
      EXPECT_TRUE(same(run_once(
                           device, [](Value x, Value y) { return matmul(x, y); }, a, b),
                       product(a, b)))
          << left << " times " << right;
    }
  }
}

DEVICE_TEST(Matmul, ReadsViewsOfItsOperands) {
  const auto all = [](Value a, Value b) {
    return std::array{matmul(transpose(a, 0, 1), b), linear(a, b), matmul(reshape(a, {2, 1, 2}), b),
                      matmul(slice(a, 1, 1, 2), slice(b, 0, 0, 1))};
  };
  const Results results =
      run_once(device, all, tensor_of({2, 2}, {1, 2, 3, 4}), tensor_of({2, 2}, {5, 6, 7, 8}));
  EXPECT_TRUE(same(results[0], tensor_of({2, 2}, {26, 30, 38, 44})));
  EXPECT_TRUE(same(results[1], tensor_of({2, 2}, {17, 23, 39, 53})));
  EXPECT_TRUE(same(results[2], tensor_of({2, 1, 2}, {19, 22, 43, 50})));
  EXPECT_TRUE(same(results[3], tensor_of({2, 2}, {10, 12, 20, 24})));
}

// Each operand lies either way round, within a larger tensor whose batch axes no one stride walks.
DEVICE_TEST(Matmul, BatchesWithAnyStrides) {
  const std::vector<std::array<int, 3>> sizes{{64, 64, 64}, {77, 40, 13}, {1, 130, 96},
                                              {3, 20, 200}, {130, 1, 24}, {72, 200, 8}};
  for (int seed = 0; seed < 24; ++seed) {
    const auto [rows, columns, depth] = sizes[seed % 6];
    const DType dtype = std::array{DType::bf16, DType::f32, DType::f64, DType::f16}.at(seed / 6);
    const auto stored = [&](int height, int width, bool flipped) {
      return random_integers({2, flipped ? width : height, 2, 3, flipped ? height : width}, -1, 1,
                             seed + height, dtype);
    };
    const auto view = [](Value x, bool flipped) {
      return permute(select(x, 2, 1), {0, 2, flipped ? 3 : 1, flipped ? 1 : 3});
    };
    const bool flips_left = (seed + seed / 6) % 2 == 1;
    const bool flips_right = (seed / 2 + seed / 6) % 2 == 1;
    const auto passes = [&](Value x, Value y, bool by_terms) {
      const Value a = view(x, flips_left);
      const Value b = view(y, flips_right);
      const Value product =
          relu((by_terms ? sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2) : matmul(a, b)) + 1);
      std::vector<Value> results = gradients(sum(product), {x, y});
      results.push_back(product);
      return results;
    };
    const Tensor x = stored(rows, depth, flips_left);
    const Tensor y = stored(depth, columns, flips_right);
    const Results expected = Step([&](Value a, Value b) { return passes(a, b, true); })(x, y);
    for (const ConvEngine engine : {ConvEngine::automatic, ConvEngine::im2col}) {
      const Results found = Step([&](Value a, Value b) { return passes(a, b, false); },
                                 {.device = device, .engine = engine})(x, y);
      for (std::size_t i = 0; i < found.size(); ++i)
        EXPECT_TRUE(same(found[i], expected[i])) << "seed " << seed << ", result " << i;
    }
  }
}

DEVICE_TEST(Matmul, HasRightGradients) {
  const auto all = [](Scope& self, Value x) {
    const auto weight = [&](const char* name, const Shape& shape) {
      return self.parameter(name, shape, uniform(-1, 1));
    };
    return std::array{matmul(x, weight("shared", {4, 2})), matmul(weight("stacked", {2, 1, 5, 2}), x),
                      matmul(x, transpose(x, 1, 2)), linear(x, weight("linear", {3, 4}))};
  };
  const GradientReport report = check_gradients(input(2, 4) | all, {.device = device});
  EXPECT_TRUE(report) << report;
}

}  // namespace
}  // namespace lamina::test::matmul_test
