#include <lamina/cuda.hpp>

#include <cmath>

#include "framework/graph/trace.hpp"
#include "tests/support.hpp"

namespace lamina::test::custom_op_test {
namespace {

using Values = std::vector<Value>;

constexpr const char* source = R"(
extern "C" __global__ void mirror(const double* a, const double* b, double* out) {
  out[blockIdx.x] = a[gridDim.x - 1 - blockIdx.x] * b[blockIdx.x];
})";

/// `a` in reverse row-major order, times `b`: wrong under any other layout, and if done in place.
const CustomOp mirror_op{
    .name = "mirror",
    .cpu =
        [](const OpCall& call) {
          const BufferView<double> out = call.output<double>();
          for (std::size_t at = 0; at < out.size(); ++at)
            out[at] = call.input<double>(0)[out.size() - 1 - at] * call.input<double>(1)[at];
        },
    .cuda =
        [](const OpCall& call) {
          const BufferView<double> out = call.output<double>();
          const Kernel<const double*, const double*, double*> kernel(Module::from_source(source), "mirror");
          kernel({.grid = out.size(), .stream = call.stream()}, call.input<double>(0).data(),
                 call.input<double>(1).data(), out.data());
        },
    .gradient =
        [](const Values& inputs, Value output, Value upstream) {
          const Shape shape = output.shape();
          return Values{mirror_op({upstream * inputs[1], full(shape, 1, DType::f64)}, shape, DType::f64),
                        mirror_op({inputs[0], upstream}, shape, DType::f64)};
        }};

Value mirror(Value a, Value b) { return mirror_op({a, b}, a.shape(), DType::f64); }

Value built_in_mirror(Value a, Value b) {
  const std::int64_t size = a.shape().size();
  return reshape(index_select(reshape(a, {size}), 0, (size - 1) - arange(size)), a.shape()) * b;
}

DEVICE_TEST(CustomOp, RunsInEveryReplay) {
  Step step([](Value x) { return mirror(x + 1, x) * 2; }, {.device = device});
  EXPECT_TRUE(same(step(list_of({1, 2, 3})), list_of({8, 12, 12})));
  EXPECT_TRUE(same(step(list_of({0, 1, 5})), list_of({0, 4, 10})));
}

DEVICE_TEST(CustomOp, MatchesBuiltInOpsBetweenConvolutionsToTheSecondGradient) {
  const auto around = [](Value (*op)(Value, Value)) {
    return [op](Value x, Value weight) {
      const Value image = convolution(x, weight, {.padding = 1});
      const Value mixed = op(image, transpose(tanh(image), 2, 3));
      const Value totals = sum(convolution(mixed, weight), {2, 3});
      const Value loss = sum(sin(op(totals, totals))) + mean(op(x, mixed));
      const Value slope = gradient(loss, x);
      return Values{mixed, loss, slope, gradient(sum(square(slope)), weight)};
    };
  };
  const Tensor x = random_tensor({2, 3, 7, 7}, 1);
  const Tensor weight = random_tensor({3, 3, 3, 3}, 2);
  const Results expected = run_once(device, around(built_in_mirror), x, weight);
  for (const bool plain : {false, true}) {
    const Results actual = Step(around(mirror), {.device = device, .plain = plain})(x, weight);
    for (std::size_t at = 0; at < expected.size(); ++at)
      EXPECT_TRUE(near(actual[at], expected[at], 1e-9)) << at;
  }
}

DEVICE_TEST(CustomOp, ReadsAVariableBeforeItIsOverwritten) {
  const Variable state(list_of({1, 2, 3}));
  Step step(
      [&] {
        const Value old = state;
        state.assign(old + 10);
        return mirror(mirror(old * 1.5, old), old);
      },
      {.device = device});
  EXPECT_TRUE(same(step(), list_of({4.5, 12, 13.5})));
  Step([&] { state.assign(mirror(state, state)); }, {.device = device})();
  EXPECT_TRUE(same(state.tensor(), list_of({143, 144, 143})));
}

DEVICE_TEST(CustomOp, SeesShapesAndTypesAndMayHaveNoInput) {
  const auto copy = [](const OpCall& call) {
    EXPECT_EQ(call.input_count(), 2U);
    EXPECT_EQ(call.input_shape(1), (Shape{2, 1}));
    EXPECT_EQ(call.input_dtype(0), DType::f64);
    call.output<int>().copy_from(call.stream(), call.input<int>(1));
  };
  const Buffer<int> table(device, std::vector{4, 5});
  const auto look_up = [&](const OpCall& call) { call.output<int>().copy_from(call.stream(), table); };
  const auto function = [&](Value x) {
    const Value made = CustomOp{"table", look_up, look_up}({}, {2, 1}, DType::i32);
    return CustomOp{"copy", copy, copy}({x, made}, {2}, DType::i32);
  };
  EXPECT_TRUE(same(run_once(device, function, list_of({1})), list_of({4, 5})));
}

DEVICE_TEST(CustomOp, ErrorsNameTheOp) {
  const auto run = [&](const CustomOp& op, const std::vector<std::string>& parts) {
    const auto function = [&](Value x) { return op({x}, x.shape(), x.dtype()); };
    return throws([&] { run_once(device, function, list_of({1, 2})); }, parts);
  };
  const auto wrong_type = [](const OpCall& call) { call.input<float>(0); };
  const auto wrong_input = [](const OpCall& call) { call.input<double>(1); };
  EXPECT_TRUE(run({"typo", wrong_type, wrong_type}, {"typo", "input 0 holds f64, not f32"}));
  EXPECT_TRUE(run({"greedy", wrong_input, wrong_input}, {"greedy", "no input 1"}));
  CustomOp half = mirror_op;
  (device.is_cuda() ? half.cuda : half.cpu) = nullptr;
  EXPECT_TRUE(run(half, {"mirror", device.is_cuda() ? "no cuda kernel" : "no cpu kernel"}));
}

TEST(CustomOp, AMissingOrMisshapenGradientThrows) {
  CustomOp op = mirror_op;
  const auto differentiate = [&] {
    const auto function = [&](Value x) { return gradient(sum(op({x, detach(x)}, x.shape(), x.dtype())), x); };
    return run_once(Device::cpu(), function, list_of({1, 2}));
  };
  op.gradient = nullptr;
  EXPECT_TRUE(throws(differentiate, {"mirror", "has none"}));
  op.gradient = [](const Values&, Value, Value upstream) { return Values{upstream}; };
  EXPECT_TRUE(throws(differentiate, {"mirror", "1 value(s)", "2 input(s)"}));
  op.gradient = [](const Values&, Value, Value upstream) { return Values{Value(), upstream}; };
  EXPECT_TRUE(throws(differentiate, {"mirror", "input 0"}));
  op.gradient = [](const Values&, Value, Value upstream) { return Values{sum(upstream), upstream}; };
  EXPECT_TRUE(throws(differentiate, {"mirror", "[2]", "[]"}));
  op.gradient = [](const Values&, Value, Value upstream) { return Values{upstream, Value()}; };
  EXPECT_TRUE(same(differentiate(), list_of({1, 1})));
}

TEST(CustomOp, ItsGradientRunsOncePerBackwardPass) {
  int calls = 0;
  CustomOp op = mirror_op;
  op.gradient = [&](const Values& inputs, Value output, Value upstream) {
    ++calls;
    return mirror_op.gradient(inputs, output, upstream);
  };
  const auto function = [&](Value x) {
    const Value y = op({x, x}, x.shape(), x.dtype());
    return Values{gradient(sum(y), x), gradient(sum(y * 3), x)};
  };
  const Results results = run_once(Device::cpu(), function, list_of({1, 2}));
  EXPECT_EQ(calls, 2);
  EXPECT_TRUE(same(results[0], list_of({4, 2})));
  EXPECT_TRUE(same(results[1], list_of({12, 6})));
}

DEVICE_TEST(CustomOp, PoisonShowsAnUnwrittenElement) {
  const auto first_only = [](const OpCall& call) {
    call.output<double>().view(0, 1).copy_from(call.stream(), call.input<double>(0).view(0, 1));
  };
  const auto function = [&](Value x) {
    detail::Trace::current().step.poisons_custom_outputs = true;
    return CustomOp{"lazy", first_only, first_only}({x}, x.shape(), x.dtype());
  };
  EXPECT_TRUE(same(run_once(device, function, list_of({3, 4})), list_of({3, std::nan("")})));
}

}  // namespace
}  // namespace lamina::test::custom_op_test
