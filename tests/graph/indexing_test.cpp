// Sorting, scattering and random draws, against plain loops and arithmetic.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/support.hpp"

namespace lamina::test::indexing_test {
namespace {

DEVICE_TEST(Indexing, TopKIsAStableSort) {
  for (const int length : {1, 5, 64, 333}) {
    const Tensor x = random_integers({3, length}, -9, 9, length, DType::f32);
    const std::vector<float> keys = x.to_vector<float>();
    std::vector<double> expected;
    for (std::size_t row = 0; row < 3; ++row) {
      std::vector<int> order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater{}, [&](int at) { return keys[row * length + at]; });
      expected.insert(expected.end(), order.begin(), order.end());
    }
    const Tensor found = run_once(device, [&](Value v) { return topk(v, length).indices; }, x);
    EXPECT_TRUE(same(found, tensor_of({3, length}, expected))) << length;
  }
  const double infinity = std::numeric_limits<double>::infinity();
  const Tensor odd = list_of({1, infinity, std::nan(""), -infinity, std::nan(""), 0});
  const auto both = [](Value v) { return std::pair(topk(v, 4).indices, topk(v, 2, 0, false).indices); };
  const Results found = run_once(device, both, odd);
  EXPECT_TRUE(same(found[0], list_of({2, 4, 1, 0})));
  EXPECT_TRUE(same(found[1], list_of({3, 5})));
}

// Few indices are compared, more are sorted, and many for a small table are summed in parts.
DEVICE_TEST(Indexing, RepeatedIndicesAddUpAndTheLastWriteStays) {
  for (const auto& [count, entries] : {std::pair(7, 4), {100, 3000}, {1536, 11}, {1031, 5}}) {
    const Tensor indices = random_integers({count}, 0, entries - 1, 1);
    const Tensor rows = random_integers({count, 3}, -5, 5, 2, DType::f32);
    const std::vector<int> places = indices.to_vector<int>();
    const std::vector<double> values = rows.to_vector<double>();
    std::vector<double> sums(std::size_t{3} * entries);
    std::vector<double> last(sums.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      sums[std::size_t{3} * places[i / 3] + i % 3] += values[i];
      last[std::size_t{3} * places[i / 3] + i % 3] = values[i];
    }
    const Shape shape{entries, 3};
    const auto function = [&](Value index, Value source) {
      const Value table = full(shape, 0);
      const Value each = broadcast_to(unsqueeze(index, 1), source.shape());
      return std::array{gradient(sum(index_select(table, 0, index) * source), table),
                        scatter_add(cast(table, DType::i32), 0, each, source),
                        scatter(table, 0, each, source)};
    };
    const Results found = run_once(device, function, indices, rows);
    EXPECT_TRUE(same(found[0], tensor_of(shape, sums))) << count;
    EXPECT_TRUE(same(found[1], tensor_of(shape, sums))) << count;
    EXPECT_TRUE(same(found[2], tensor_of(shape, last))) << count;
  }
}

DEVICE_TEST(Indexing, GradientsNestThroughSortedSums) {
  const auto slope = [](Value table, Value index) {
    return gradient(sum(sin(index_select(table, 0, index))), table);
  };
  const GradientReport report =
      check_gradients(slope, {random_tensor({5, 2}, 1), random_integers({20}, 0, 4, 2)}, {.device = device});
  EXPECT_TRUE(report) << report;
}

DEVICE_TEST(Indexing, BadIndicesAreErrors) {
  const auto refused = [&](const std::function<Value(Value)>& function,
                           const std::vector<std::string>& parts) {
    return throws([&] { run_once(device, function, list_of({0, 7}, DType::i32)).to_vector<double>(); },
                  parts);
  };
  EXPECT_TRUE(refused([](Value i) { return gather(full({3}, 1), 0, i); }, {"index", "7"}));
  EXPECT_TRUE(refused([](Value i) { return scatter(full({3}, 1), 0, -i, 2); }, {"index", "-7"}));
  EXPECT_TRUE(refused([](Value i) { return one_hot(i, 7); }, {"index", "7"}));
  EXPECT_TRUE(refused([](Value i) { return gather(full({3, 2}, 1), 0, i); }, {"gather", "[3, 2]", "[2]"}));
  EXPECT_TRUE(
      refused([](Value i) { return scatter_add(full({9}, 1), 0, i, full({1}, 1)); }, {"scatter_add", "[1]"}));
  EXPECT_TRUE(refused([](Value i) { return index_select(i, 0, i > 0); }, {"index", "mask"}));
  EXPECT_TRUE(refused([](Value i) { return topk(i, 3).values; }, {"topk", "[2]"}));
}

DEVICE_TEST(Random, DrawsHaveTheirDistributions) {
  constexpr std::int64_t count = 20'000;
  const Random random(3);
  const auto draw = [&](Value logits) {
    const Value normal = random.normal({count});
    const Value uniform = random.uniform({count});
    const Value chosen = random.categorical(broadcast_to(logits, {count, 4}));
    return std::array{stack({mean(normal), mean(square(normal)) - 1, mean(abs(normal) < 1) - 0.6827,
                             mean(uniform) - 0.5, mean(normal * uniform)},
                            0),
                      mean(one_hot(random.integers({count}, -2, 3) + 2, 5), 0) - 0.2,
                      mean(one_hot(chosen, 4), 0) - exp(logits)};
  };
  const Tensor logits = list_of(
      {std::log(0.1), -std::numeric_limits<double>::infinity(), std::log(0.6), std::log(0.3)}, DType::f32);
  const Results errors = run_once(device, draw, logits);
  // Four standard errors of the most variable in each.
  for (const double error : errors[0].to_vector<double>()) EXPECT_NEAR(error, 0, 4 * std::sqrt(2.0 / count));
  for (const double error : errors[1].to_vector<double>()) EXPECT_NEAR(error, 0, 4 * std::sqrt(0.16 / count));
  for (const double error : errors[2].to_vector<double>()) EXPECT_NEAR(error, 0, 4 * std::sqrt(0.24 / count));
  EXPECT_EQ(errors[2].to_vector<double>()[1], 0);
}

DEVICE_TEST(Random, OnlyDifferencesBetweenLogitsCount) {
  const auto drawn = [&](double logit) -> Tensor {
    return run_once(device, [](Value x) { return Random(1).categorical(x); }, Tensor::full({32, 4}, logit));
  };
  EXPECT_TRUE(same(drawn(-1e9), drawn(0)));
}

DEVICE_TEST(Random, EachReplayIsNewAndTheSeedFixesAll) {
  const auto draws = [](std::uint64_t seed, Device where) {
    Step step([random = Random(seed)] { return random.integers({8}, 0, 1'000'000); }, {.device = where});
    return std::array<Tensor, 2>{step(), step()};
  };
  const std::array own = draws(1, device);
  EXPECT_FALSE(same(own[0], own[1]));
  EXPECT_TRUE(same(own[1], draws(1, Device::cpu())[1]));
  EXPECT_FALSE(same(own[0], draws(2, device)[0]));
}

}  // namespace
}  // namespace lamina::test::indexing_test
