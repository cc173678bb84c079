#include <random>

#include "tests/support.hpp"

namespace lamina::test::scatter_test {
namespace {

struct Case {
  std::int64_t outer, length, entries, inner;
  /// The indices' sizes along the outer and the inner axis, which are 1 or all.
  bool own_outer, own_inner;
  DType dtype;
};

/// Against a plain loop. Half of the indices are 0, so one entry has a long sum.
void expect_scatters(const Case& chosen, bool adds, Device device) {
  const auto [outer, length, entries, inner, own_outer, own_inner, dtype] = chosen;
  const Shape index_shape{own_outer ? outer : 1, length, own_inner ? inner : 1};
  std::mt19937 random(length);
  std::vector<double> indices(index_shape.size());
  for (double& index : indices) index = static_cast<double>(random() % 2 * (random() % entries));
  const Tensor base = random_integers({outer, entries, inner}, 0, 3, 1, dtype);
  const Tensor source = random_integers({outer, length, inner}, 0, 3, 2, dtype);
  std::vector<double> expected = base.to_vector<double>();
  for (std::int64_t at = 0; const double value : source.to_vector<double>()) {
    const std::int64_t o = at / inner / length;
    const std::int64_t i = at % inner;
    const std::int64_t turn = at++ / inner % length;
    const double index = indices[(o % index_shape[0] * length + turn) * index_shape[2] + i % index_shape[2]];
    double& entry = expected[(o * entries + std::llround(index)) * inner + i];
    entry = adds ? entry + value : value;
  }
  const auto function = [=](Value x, Value index, Value values) {
    return (adds ? scatter_add : scatter)(x, 1, broadcast_to(index, values.shape()), values);
  };
  EXPECT_TRUE(same(run_once(device, function, base, tensor_of(index_shape, indices, DType::i64), source),
                   tensor_of(base.shape(), expected)))
      << (adds ? "adding " : "writing ") << source.shape() << " to " << base.shape();
}

DEVICE_TEST(Scatter, EqualsAPlainLoop) {
  const std::vector<Case> cases{
      {1, 1, 1000, 8, false, false, DType::f32},   {1, 16'384, 16'384, 2, false, false, DType::f32},
      {1, 20'011, 7, 3, false, false, DType::f64}, {1, 300, 900, 520, false, false, DType::f32},
      {3, 40, 50, 5, true, true, DType::i64},      {900, 6, 9, 1, true, false, DType::i32},
      {4, 70, 30, 16, false, false, DType::bf16},  {2, 20, 33, 3, false, true, DType::u8}};
  for (const Case& chosen : cases) {
    for (const bool adds : {false, true}) expect_scatters(chosen, adds, device);
  }
}

DEVICE_TEST(Scatter, AddsInTheOrderOfTheIndices) {
  const Tensor indices = random_integers({3000}, 0, 1999, 1);
  const Tensor upstream = random_tensor({3000, 1}, 2, DType::f32);
  std::vector<float> expected(2000);
  const std::vector<float> terms = upstream.to_vector<float>();
  for (std::size_t at = 0; const int index : indices.to_vector<int>()) expected[index] += terms[at++];
  const auto function = [](Value table, Value index, Value g) {
    return gradient(sum(index_select(table, 0, index) * g), table);
  };
  EXPECT_TRUE(same(Step(function, {.device = device})(Tensor::full({2000, 1}, 0), indices, upstream),
                   Tensor({2000, 1}, expected)));
}

DEVICE_TEST(Scatter, InPlaceKeepsProgramOrder) {
  const Variable ring(list_of({1, 2, 3, 4}));
  Step step(
      [&](Value at, Value x) {
        const Value before = ring;
        ring.assign(scatter(ring, 0, at, x));
        return std::array{sum(before), sum(ring), before - ring};
      },
      {.device = device});
  const Results results = step(list_of({2, 2, 0}, DType::i32), list_of({10, 20, 30}));
  EXPECT_EQ(results[0].item(), 10);
  EXPECT_EQ(results[1].item(), 56);
  EXPECT_TRUE(same(results[2], list_of({-29, 0, -17, 0})));
  EXPECT_TRUE(same(ring.tensor(), list_of({30, 2, 20, 4})));
}

// The bad index here is read from what the scatter wrote.
DEVICE_TEST(Scatter, AFailedStepPutsBackWhatItWrote) {
  const Variable links(list_of({0, 1, 2, 3}, DType::i32));
  Step step(
      [&](Value at, Value x) {
        links.assign(scatter(links, 0, at, x));
        links.assign(scatter_add(links, 0, at, x));
        return index_select(links, 0, index_select(links, 0, at));
      },
      {.device = device});
  EXPECT_TRUE(throws([&] { step(list_of({1, 3}, DType::i32), list_of({1, 7}, DType::i32)).to_vector<int>(); },
                     {"index 14"}));
  EXPECT_TRUE(same(links.tensor(), list_of({0, 1, 2, 3})));
  step(list_of({1, 3}, DType::i32), list_of({1, 0}, DType::i32));
  EXPECT_TRUE(same(links.tensor(), list_of({0, 2, 2, 0})));
}

}  // namespace
}  // namespace lamina::test::scatter_test
