// The plan's faster forms of attention, depthwise convolution and row-wise chains, against the plain mode.

#include <random>

#include "tests/support.hpp"

namespace lamina::test::shortcuts_test {
namespace {

using Values = std::vector<Value>;

struct AttentionCase {
  Shape shape;
  bool causal;
  bool masked;
  double dropout;
};

/// The output and the three gradients. The arguments are exact in bf16, so double sees the same ones.
Results attend(const AttentionCase& chosen, DType dtype, const StepOptions& options) {
  std::vector<Tensor> arguments;
  arguments.reserve(5);
  for (int seed = 0; seed < 4; ++seed)
    arguments.push_back(random_tensor(chosen.shape, seed, DType::bf16).to(dtype));
  arguments.push_back(random_integers({chosen.shape[0], 1, 1, chosen.shape[1]}, 0, 2, 5));
  const auto function = [&](Value q, Value k, Value v, Value upstream, Value seen) {
    AttentionOptions how{.causal = chosen.causal, .dropout = chosen.dropout, .random = Random(7)};
    // The first sample sees no key at all.
    if (chosen.masked) how.mask = seen * reshape(arange(chosen.shape[0]), {-1, 1, 1, 1}) > 0;
    const Value output = attention(4 * q, k, v, how);
    Values results = gradients(sum(output * upstream), {q, k, v});
    results.push_back(output);
    return results;
  };
  return Step(function, options)(arguments);
}

/// Small integers, whose sums are exact.
void expect_exact_depthwise(unsigned seed, Device device) {
  std::mt19937 random(seed);
  const auto from = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const int axes = std::array{2, 1, 2, 3}.at(seed % 4);
  const int channels = seed % 3 == 0 ? from(2, 9) : 8 * from(1, 5);
  Shape input{from(1, 40), channels};
  Shape filter{channels, 1};
  const ConvOptions options{
      .stride = from(1, 3), .padding = from(0, 3), .dilation = from(1, 2), .groups = channels};
  for (int axis = 0; axis < axes; ++axis) {
    filter.push_back(from(1, axes == 3 ? 3 : 5));
    input.push_back((filter[-1] - 1) * options.dilation[0] + from(1, axes == 3 ? 4 : 14));
  }
  const DType dtype = std::array{DType::bf16, DType::f32, DType::bf16, DType::f64, DType::bf16}.at(seed % 5);
  const auto passes = [&](Value x, Value w) {
    const Value y = convolution(x, w, options);
    Values results = gradients(sum(y * ((y > 1) - (y < 0))), {x, w});
    results.push_back(y);
    return results;
  };
  const Tensor x = random_integers(input, -2, 2, 1, dtype);
  const Tensor w = random_integers(filter, -1, 1, 2, dtype);
  const Results fast = run_once(device, passes, x, w);
  const Results plain = Step(passes, {.device = Device::cpu(), .plain = true})(x, w);
  for (std::size_t i = 0; i < fast.size(); ++i)
    EXPECT_TRUE(same(fast[i], plain[i])) << "result " << i << " of " << input << " with " << filter;
}

const bool added = [] {
  const std::vector<AttentionCase> cases{
      {{2, 64, 2, 32}, true, false, 0},  {{3, 77, 3, 24}, false, true, 0},
      {{2, 1, 1, 8}, true, false, 0},    {{2, 131, 1, 64}, true, true, 0.25},
      {{1, 300, 2, 16}, true, false, 0}, {{1, 96, 1, 128}, false, false, 0.5},
      {{2, 270, 1, 8}, false, true, 0},  {{2, 9, 2, 5}, true, false, 0.1}};
  for (std::size_t at = 0; at < cases.size(); ++at) {
    add_device_test("AttentionInBf16", std::to_string(at), [chosen = cases[at]](Device device) {
      const Results fast = attend(chosen, DType::bf16, {.device = device});
      const Results exact = attend(chosen, DType::f64, {.device = Device::cpu(), .plain = true});
      // With one key the true gradients of the scores are zero, which has no relative error.
      for (std::size_t i = chosen.shape[1] == 1 ? 2 : 0; i < fast.size(); ++i)
        EXPECT_TRUE(near(fast[i], exact[i], tolerance_of(Precision::bf16))) << "result " << i;
    });
  }
  for (unsigned seed = 0; seed < 16; ++seed)
    add_device_test("Depthwise", std::to_string(seed),
                    [=](Device device) { expect_exact_depthwise(seed, device); });
  return true;
}();

DEVICE_TEST(AttentionInBf16, GradientsNest) {
  const auto function = [](Value x) {
    const Value slope = gradient(sum(square(attention(x, -x, x, {.causal = true}))), x);
    return gradient(sum(square(slope)), x);
  };
  const Tensor x = random_tensor({1, 20, 2, 8}, 1, DType::bf16);
  EXPECT_TRUE(near(run_once(device, function, x), run_once(Device::cpu(), function, x.to(DType::f64)),
                   tolerance_of(Precision::bf16)));
}

DEVICE_TEST(Rows, ChainsEqualThePlainMode) {
  // The transposed term crosses rows, and so must end a chain.
  const auto function = [](Value x) {
    const Value weights = softmax(x, -1);
    const Value centred = weights - mean(weights, -1, true);
    const Value y =
        centred * rsqrt(mean(square(centred), -1, true)) + reshape(transpose(weights, 0, -1), x.shape());
    return std::pair(y, gradient(sum(sin(y)), x));
  };
  for (const Shape& shape : {Shape{37, 37}, Shape{5, 9, 200}, Shape{2100, 24}, Shape{3, 700}}) {
    const Tensor x = random_tensor(shape, 1);
    const Results fast = run_once(device, function, x);
    const Results plain = Step(function, {.device = Device::cpu(), .plain = true})(x);
    for (const int i : {0, 1}) EXPECT_TRUE(near(fast[i], plain[i])) << shape;
  }
}

}  // namespace
}  // namespace lamina::test::shortcuts_test
