// The CPU's interpreter, and its threads.

#include <cmath>
#include <limits>
#include <random>

#include "tests/plan/threads.hpp"
#include "tests/support.hpp"

namespace lamina::test::cpu_test {
namespace {

TEST(Cpu, TilesOfAnyShapeMatchPlainLoops) {
  const Threads threads(5);
  std::mt19937 random(2);
  for (int round = 0; round < 40; ++round) {
    const auto size = [&] {
      return std::array<std::int64_t, 8>{1, 2, 3, 5, 6, 13, 70, 530}.at(random() % 8);
    };
    const std::array drawn{size() % 50, size(), size()};
    const Shape shape{std::min(drawn[0], 600'000 / (drawn[1] * drawn[2])), drawn[1], drawn[2]};
    const Tensor x = random_integers(shape, -9, 9, round, DType::f32);
    const auto function = [&](Value v) {
      const Value mixed = pad(slice(v, 2, 0, shape[2], 2), 2, 1, shape[2] - (shape[2] + 1) / 2 - 1, 7) +
                          slice(v, 1, 0, 1) * v;
      return std::array{transpose(mixed, 1, 2), sum(mixed, {0, 1}), amax(mixed, 2), sum(mixed, 1)};
    };
    if (shape[2] == 1) continue;
    const std::vector<double> in = x.to_vector<double>();
    std::vector<double> turned(in.size());
    std::vector<double> columns(shape[2]);
    std::vector<double> largest(shape[0] * shape[1], -1e9);
    std::vector<double> middles(shape[0] * shape[2]);
    for (std::int64_t i = 0; i < shape.size(); ++i) {
      const std::int64_t c = i % shape[2];
      const std::int64_t n = i / shape[2] / shape[1];
      const double value =
          (c > 0 && 2 * (c - 1) < shape[2] ? in[i + c - 2] : 7) + in[n * shape[1] * shape[2] + c] * in[i];
      turned[(n * shape[2] + c) * shape[1] + i / shape[2] % shape[1]] = value;
      columns[c] += value;
      largest[i / shape[2]] = std::max(largest[i / shape[2]], value);
      middles[n * shape[2] + c] += value;
    }
    const Results found = run_once(Device::cpu(), function, x);
    for (std::size_t i = 0; const std::vector<double>& expected : {turned, columns, largest, middles})
      EXPECT_TRUE(found[i++].to_vector<double>() == expected) << "result " << i << " of " << shape;
  }
}

TEST(Cpu, LoopsThatFetchAheadKeepToTheirSlices) {
  constexpr std::int64_t size = 300'007;
  const Tensor x = random_integers({size + 5}, -9, 9, 1, DType::f32);
  const std::vector<float> in = x.to_vector<float>();
  std::vector<float> expected(size);
  for (std::int64_t i = 0; i < size; ++i) expected[i] = in[i + 5] * in[i] + (i < 2 ? 7 : in[i - 2]);
  const auto function = [](Value v) {
    return slice(v, 0, 5, size + 5) * slice(v, 0, 0, size) + pad(slice(v, 0, 0, size - 2), 0, 2, 0, 7);
  };
  for (const int count : {1, 3}) {
    const Threads threads(count);
    EXPECT_TRUE(run_once(Device::cpu(), function, x)[0].to_vector<float>() == expected)
        << count << " threads";
  }
}

TEST(Cpu, VectorFunctionsKeepTheirDigitsAndTheirSpecialValues) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  std::vector<double> points{0, infinity, -infinity, std::nan(""), 1e-20, -1e-7, 1e30, -200};
  for (int i = -400; i < 401; ++i) points.push_back(i / 37.0);
  const auto all = [](Value x) { return std::array{exp(x), log(x), tanh(x), erf(x), sigmoid(x)}; };
  const Tensor x = list_of(points, DType::f32);
  const Results found = run_once(Device::cpu(), all, x);
  const std::vector<double> in = x.to_vector<double>();
  for (std::size_t which = 0; which < found.size(); ++which) {
    const std::vector<float> values = found[which].to_vector<float>();
    for (std::size_t i = 0; i < in.size(); ++i) {
      const auto exact = static_cast<float>(std::array{std::exp(in[i]), std::log(in[i]), std::tanh(in[i]),
                                                       std::erf(in[i]), 1 / (1 + std::exp(-in[i]))}
                                                .at(which));
      const bool close = values[i] == exact || std::abs(values[i] - exact) <= 8 * 0x1p-24 * std::abs(exact);
      EXPECT_TRUE(std::isnan(exact) ? std::isnan(values[i]) : close)
          << "function " << which << " of " << in[i] << " is " << values[i];
    }
  }
}

TEST(Cpu, ChainedInstructionsKeepThePlainModesBits) {
  const std::vector<std::function<Value(Value, Value)>> functions{std::plus{},
                                                                  std::minus{},
                                                                  std::multiplies{},
                                                                  std::divides{},
                                                                  [](Value a, Value) { return square(a); },
                                                                  [](Value a, Value) { return sqrt(a); },
                                                                  [](Value a, Value) { return relu(a); }};
  const Tensor x = random_tensor({7, 83}, 1, DType::f32);
  const Tensor y = random_tensor({83}, 2, DType::f32);
  const Tensor z = random_tensor({7, 83}, 3, DType::f32);
  for (std::size_t pair = 0; pair < 2 * functions.size() * functions.size(); ++pair) {
    const auto chain = [&](Value a, Value b, Value c) {
      const Value first = functions[pair / 2 / functions.size()](a, b);
      const auto& outer = functions[pair / 2 % functions.size()];
      return pair % 2 == 0 ? outer(first, c) : outer(c, first);
    };
    EXPECT_TRUE(same(run_once(Device::cpu(), chain, x, y, z)[0],
                     Step(chain, {.device = Device::cpu(), .plain = true})(x, y, z)[0]))
        << "pair " << pair;
  }
}

TEST(Cpu, OneCountOfThreadsRepeatsItsBits) {
  const auto train = [] {
    const Threads threads(7);
    Model model(
        input(3, 16, 16) | conv2d(12, 3) | batch_norm() | relu() | max_pool2d(2) | flatten() | linear(40),
        {.device = Device::cpu(), .seed = 1});
    fit(model, Dataset(random_tensor({192, 3, 16, 16}, 1, DType::f32), random_integers({192}, 0, 39, 2)),
        cross_entropy(), Adam{}, {.batch = 64, .progress = false});
    return snapshot(model);
  };
  EXPECT_TRUE(same(train(), train()));
  EXPECT_TRUE(throws([] { set_cpu_threads(-1); }, {"threads", "-1"}));
}

}  // namespace
}  // namespace lamina::test::cpu_test
