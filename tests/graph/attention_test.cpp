// The kernels of attention, against the same in ops. Those are held against PyTorch in pytorch_ops_test.cpp.

#include <random>

#include "tests/support.hpp"

namespace lamina::test::attention_test {
namespace {

using Values = std::vector<Value>;

DEVICE_TEST(AttentionKernels, EqualTheOpsInEveryForm) {
  for (unsigned seed = 0; seed < (device.is_cuda() ? 30U : 60U); ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](const std::vector<int>& choices) { return choices[random() % choices.size()]; };
    const bool is_long = device.is_cuda() && seed >= 24;
    const int queries = is_long ? pick({530, 576, 640}) : pick({1, 5, 64, 70, 150}),
              keys = is_long ? pick({queries, queries, 300}) : pick({1, 7, 64, 100, 300}),
              key_heads = pick({1, 2});
    const int heads = key_heads * pick({1, 3}), width = pick({8, 40, 64, 72, 128}), causal = pick({0, 1, 2}),
              mask = pick({0, 0, 1, 2});
    const int value_width = device.is_cuda() ? width : pick({width, 3});
    const bool has_lengths = pick({0, 1}) == 1, drops = pick({0, 0, 1}) == 1;
    const DType dtype = device.is_cuda() || seed % 4 == 0 ? (seed % 3 == 2 ? DType::f16 : DType::bf16)
                        : seed % 4 == 1                   ? DType::f32
                                                          : DType::f64;
    const auto drawn = [&](const Shape& shape) {
      return random_tensor(shape, random(), dtype).to(DType::f64);
    };
    const std::vector<Tensor> arguments{
        drawn({3, queries, heads, width}),
        drawn({3, keys, key_heads, width}),
        drawn({3, keys, key_heads, value_width}),
        drawn(mask == 2 ? Shape{heads, queries, keys} : Shape{3, 1, 1, keys}),
        drawn({3, queries, heads, value_width}),
        list_of({static_cast<double>(keys), 0, (keys + 1.0) / 2}, DType::i32)};
    const auto results_in = [&](DType type, bool plain) {
      const Random numbers(1);
      const auto all = [&](const Values& in) {
        divide_among_ranks({in[0], in[1], in[2]});
        AttentionOptions options{.causal = causal == 1,
                                 .dropout = drops ? 0.25 : 0,
                                 .random = numbers,
                                 .causal_from_end = causal == 2};
        if (mask > 0) options.mask = mask == 2 ? in[3] : in[3] > -0.5;
        if (has_lengths) options.lengths = in[5];
        const Value output = attention(cast(in[0], type), cast(in[1], type), cast(in[2], type), options);
        Values found = gradients(sum(output * in[4]), {in[0], in[1], in[2], in[3]});
        found.push_back(output);
        // A gradient that is exactly 0 has no size to measure an error by.
        for (Value& x : found) x = pad(reshape(x, {-1}), 0, 0, 1, 1);
        return found;
      };
      return Step(all, {.device = plain ? Device::cpu() : device, .plain = plain})(arguments);
    };
    const Results expected = results_in(DType::f64, true), found = results_in(dtype, false);
    const Precision precision = dtype == DType::bf16  ? Precision::bf16
                                : dtype == DType::f16 ? Precision::f16
                                : dtype == DType::f32 ? Precision::f32
                                                      : Precision::f64;
    for (std::size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(near(found[i], expected[i], tolerance_of(precision))) << seed << ' ' << i;
  }
}

DEVICE_TEST(AttentionKernels, HoldScoresPastTheRangeOfF16) {
  const Tensor x = Tensor::full({2, 4, 2, 64}, 40, DType::f16);
  for (const bool plain : {false, true})
    EXPECT_TRUE(
        same(Step([](Value q) { return attention(q, q, q); }, {.device = device, .plain = plain})(x), x));
}

DEVICE_TEST(AttentionKernels, NeverHoldTheScores) {
  if (device.is_cuda() && !device.accelerates(Precision::bf16)) GTEST_SKIP() << "no bf16 tensor cores";
  Step step(
      [](Value q, Value k) { return gradients(sum(attention(q, k, k, {.causal_from_end = true})), {q, k}); },
      {.device = device, .distributed = false});
  const std::string plan = step.describe(
      {Tensor::empty({1, 2000, 2, 8}, DType::bf16), Tensor::empty({1, 3000, 1, 8}, DType::bf16)});
  EXPECT_LT(std::stoll(plan.substr(plan.rfind("arena of ") + 9)), 2000 * 3000 / 2) << plan;
}

}  // namespace
}  // namespace lamina::test::attention_test
