// The CPU's products cut their work by its shape and by the number of threads. Whatever the cut, small
// integers must give exactly what plain loops give.

#include <cmath>
#include <numeric>
#include <random>

#include "cpu/bf16_units.hpp"
#include "framework/graph/trace.hpp"
#include "tests/plan/threads.hpp"
#include "tests/support.hpp"

namespace lamina::test::cpu_products_test {
namespace {

struct Geometry {
  Shape input;
  Shape filter;
  int stride = 1;
  int padding = 0;
  int groups = 1;
};

/// The output and both gradients of a 2-D convolution, tap by tap in element-wise ops and sums.
std::array<Value, 3> by_definition(const Geometry& geometry, Value x, Value w, Value upstream) {
  const Shape out = upstream.shape();
  const int side = geometry.padding;
  const Value padded = pad(pad(x, 2, side, side), 3, side, side);
  Value y = full(out, 0, x.dtype());
  for (std::int64_t tap = 0; tap < geometry.filter[2] * geometry.filter[3]; ++tap) {
    const std::array at{tap / geometry.filter[3], tap % geometry.filter[3]};
    Value seen = padded;
    for (const int axis : {2, 3})
      seen = slice(seen, axis, at.at(axis - 2), at.at(axis - 2) + (out[axis] - 1) * geometry.stride + 1,
                   geometry.stride);
    const Value weights =
        reshape(select(select(w, 3, at[1]), 2, at[0]), {geometry.groups, -1, geometry.filter[1], 1});
    y = y +
        reshape(sum(reshape(seen, {out[0], geometry.groups, 1, geometry.filter[1], -1}) * weights, 3), out);
  }
  const std::vector<Value> found = gradients(sum(y * upstream), {x, w});
  return {y, found[0], found[1]};
}

void expect_exact(const Geometry& geometry, DType dtype) {
  const ConvOptions options{
      .stride = geometry.stride, .padding = geometry.padding, .groups = geometry.groups};
  const auto passes = [&](bool defined) {
    return [&, defined](Value x, Value w) {
      const Value y = convolution(x, w, options);
      const Value upstream = floor(2 * sin(reshape(arange(y.shape().size(), dtype), y.shape())));
      const std::vector<Value> found = gradients(sum(y * upstream), {x, w});
      const auto [out, dx, dw] =
          defined ? by_definition(geometry, x, w, upstream) : std::array{y, found[0], found[1]};
      // With a program and a sum for each channel behind each pass.
      return std::array{relu(out - 1), sum(cast(out > 0, dtype), {0, 2, 3}), dx * x,
                        sum(cast(dx > 0, dtype), {0, 2, 3}), dw};
    };
  };
  const Tensor x = random_integers(geometry.input, -2, 2, 1, dtype);
  const Tensor w = random_integers(geometry.filter, -1, 1, 2, dtype);
  const Results expected = run_once(Device::cpu(), passes(true), x, w);
  for (const int count : {1, 3, 16}) {
    const Threads threads(count);
    const Results found =
        Step(passes(false), {.device = Device::cpu(), .plain = count == 3 && dtype == DType::f64})(x, w);
    for (std::size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(same(found[i], expected[i]))
          << "result " << i << " of " << geometry.input << " with " << geometry.filter << " on " << count;
  }
}

using detail::cpu::bf16_units;
using detail::cpu::Bf16Units;

void on_all_units(const std::function<void()>& test) {
  const Bf16Units found = bf16_units();
  const std::shared_ptr<void> restore(nullptr, [&](void*) { bf16_units() = found; });
  // Every processor with AMX also has AVX-512 BF16.
  for (const Bf16Units each : {Bf16Units::emulated, Bf16Units::avx512, Bf16Units::amx}) {
    bf16_units() = each;
    if (each <= std::max(found, Bf16Units::emulated)) test();
  }
}

TEST(Cpu, EveryCutOfAProductOfPairsIsExact) {
  struct Case {
    Shape input, filter;
    ConvOptions options = {};
  };
  std::vector<Case> cases{{{3, 3, 40, 45}, {38, 3, 7, 7}, {.stride = 2, .padding = 3}},
                          {{5, 16, 32, 32}, {16, 16, 3, 3}, {.padding = 1}},
                          {{4, 128, 7, 7}, {64, 128, 3, 3}, {.padding = 1}},
                          {{2, 400, 5, 5}, {290, 400, 2, 2}},
                          {{2, 35, 21, 30}, {33, 35, 3, 2}, {.stride = 2, .padding = 1}},
                          {{3, 70, 9, 8}, {50, 70, 3, 3}, {.stride = {1, 2}, .padding = 3, .dilation = 2}},
                          {{2, 33, 4, 6, 7}, {49, 33, 2, 3, 3}, {.padding = 1}},
                          {{2, 32, 2001}, {32, 32, 4}, {.stride = 3}},
                          {{70, 801, 1}, {1100, 801, 1}},
                          {{2500, 64, 1}, {130, 64, 1}}};
  const std::size_t chosen = cases.size();
  std::mt19937 random(0);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  while (cases.size() < 50) {
    const int channels = up_to(2) == 1 ? 32 * up_to(3) : 5 + up_to(40);
    cases.push_back({{up_to(3), channels, 8 + up_to(5), 8 + up_to(40)},
                     {8 + up_to(60), channels, up_to(3), up_to(5)},
                     {.stride = {up_to(2), up_to(3)},
                      .padding = {up_to(2) - 1, up_to(6) - 1},
                      .dilation = 1 + up_to(4) / 4}});
  }
  cases.push_back({{7, 1, 28, 28}, {38, 1, 5, 5}, {.padding = 2}});  // mostly padding
  on_all_units([&] {
    for (const Case& own : cases) {
      const auto passes = [&](Value x, Value w) {
        detail::Trace::current().precision = Precision::bf16;
        const Value y = cast(convolution(x, w, own.options), DType::f32);
        const std::vector<Value> slopes =
            gradients(sum(y * (cast(y > 1, DType::f32) - cast(y < 0, DType::f32))), {x, w});
        return std::array{relu(y - 1), sum(cast(y > 0, DType::f32), {0, 2}), slopes[0] * x, slopes[1] + w};
      };
      const std::vector in{random_integers(own.input, -2, 2, 1, DType::f32),
                           random_integers(own.filter, -1, 1, 2, DType::f32)};
      const Results expected = Step(passes, {.device = Device::cpu(), .plain = true})(in);
      for (const int count : {1, 3, 16}) {
        const Threads threads(count);
        Step step(passes, {.device = Device::cpu()});
        // Some of the random shapes, and more on AVX-512, are left to the floats.
        if (bf16_units() == Bf16Units::emulated && step.describe(in).find("bf16 conv") == std::string::npos) {
          if (&own == cases.data()) GTEST_SKIP() << "this level has no AVX-512";
          EXPECT_GE(&own, &cases[chosen]) << own.input;
        }
        const Results results = step(in);
        for (std::size_t i = 0; i < results.size(); ++i)
          EXPECT_TRUE(same(results[i], expected[i]))
              << "result " << i << " of " << own.input << " on " << count;
      }
    }
  });
}

TEST(Cpu, EveryCutOfABatchOfPairsIsExact) {
  std::mt19937 random(0);
  const auto pick = [&](const std::vector<int>& choices) { return choices[random() % choices.size()]; };
  on_all_units([&] {
    for (int turn = 0; turn < 16; ++turn) {
      const int rows = pick({24, 33, 130, 530}), columns = pick({25, 64, 150, 513}),
                depth = pick({27, 64, 385, 801});
      // Both gradients transpose an operand, and so does every other product.
      const auto passes = [&](Value a, Value b) {
        detail::Trace::current().precision = Precision::bf16;
        const Value y =
            cast(matmul(slice(a, 2, 1, depth + 1), turn % 2 == 0 ? b : transpose(b, 1, 2)), DType::f32);
        const std::vector<Value> slopes = gradients(sum(y * cast(y > 1, DType::f32)), {a, b});
        return std::array{relu(y - 1), sum(cast(y > 0, DType::f32), {0, 1}), slopes[0] * a, slopes[1] + b};
      };
      const std::vector in{
          random_integers({2, rows, depth + 2}, -2, 2, 1, DType::f32),
          random_integers(turn % 2 == 0 ? Shape{2, depth, columns} : Shape{2, columns, depth}, -1, 1, 2,
                          DType::f32)};
      const Results expected = Step(passes, {.device = Device::cpu(), .plain = true})(in);
      const Threads threads(pick({1, 3, 16}));
      Step step(passes, {.device = Device::cpu()});
      if (step.describe(in).find("bf16 gemm") == std::string::npos)
        GTEST_SKIP() << "this level has no AVX-512";
      const Results results = step(in);
      for (std::size_t i = 0; i < results.size(); ++i)
        EXPECT_TRUE(same(results[i], expected[i])) << "result " << i << " of " << Shape{rows, columns, depth};
    }
  });
}

TEST(Cpu, ANanStaysInItsSampleInBf16) {
  for (const int channels : {3, 7, 16, 40}) {
    const Shape shape{3, channels, 9, 9};
    Step step(
        [](Value x, Value w) {
          detail::Trace::current().precision = Precision::bf16;
          const Value y =
              convolution(where(reshape(arange(3), {3, 1, 1, 1}) == 1, NAN, x), w, {.padding = 1});
          return amax(cast(y != y, DType::f32), {1, 2, 3});  // NOLINT(misc-redundant-expression)
        },
        {.device = Device::cpu()});
    EXPECT_EQ(step(random_integers(shape, -2, 2, 1, DType::f32),
                   random_integers({32, channels, 3, 3}, -1, 1, 2, DType::f32))
                  .to_vector<float>(),
              (std::vector<float>{0, 1, 0}));
  }
}

TEST(Cpu, EveryCutOfAProductIsExact) {
  const std::vector<Geometry> geometries{
      {{37, 1, 28, 28}, {6, 1, 5, 5}, 1, 2},     // thin, and chunks of samples
      {{2, 9, 61, 50}, {33, 9, 3, 2}, 2, 1},     // chunks of lines, and the phases of a stride
      {{1, 3, 1, 9001}, {5, 3, 1, 3}, 3, 0},     // chunks of one line
      {{50, 700, 1, 1}, {531, 700, 1, 1}},       // bands of channels, and long sums
      {{2050, 256, 1, 1}, {9, 256, 1, 1}},       // a staged source for the weight gradient
      {{2050, 64, 1, 1}, {65, 64, 1, 1}},        // its program, on several panels
      {{7, 1100, 1, 1}, {75, 1100, 1, 1}},       // a turned weight gradient, in chunks and bands
      {{5, 65, 11, 10}, {33, 65, 1, 1}},         // the same, with long sums
      {{3, 2130, 1, 1}, {107, 2130, 1, 1}},      // the same, whose items start and end within a chunk
      {{4, 24, 3, 3}, {200, 24, 3, 3}, 1, 1},    // a filter that outweighs its input
      {{2, 900, 1, 1}, {600, 900, 1, 1}},        // too few rows to pack the filter
      {{1100, 20, 1, 1}, {520, 20, 1, 1}},       // more channels than a tile
      {{5, 90, 6, 6}, {130, 90, 3, 3}, 1, 1},    // blocks of the weight gradient
      {{9, 36, 9, 9}, {21, 12, 2, 3}, 1, 3, 3},  // groups, and windows that miss the input
      {{70, 300, 1, 1}, {45, 20, 1, 1}, 1, 0, 15}};
  for (const Geometry& geometry : geometries) expect_exact(geometry, DType::f32);
  expect_exact({{7, 1100, 1, 1}, {75, 1100, 1, 1}}, DType::f64);  // turned, in the plain mode too
  std::mt19937 random(1);
  const auto from = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  for (int round = 0; round < 12; ++round) {
    const int channels = from(1, 40);
    expect_exact({{from(1, 20), channels, from(3, 14), from(3, 14)},
                  {from(1, 70), channels, from(1, 3), from(1, 3)},
                  from(1, 3),
                  from(0, 2)},
                 round % 2 == 0 ? DType::f64 : DType::f32);
  }
}

TEST(Cpu, EveryRemainderOfRowsIsExactWhileTheNextPanelIsFetched) {
  for (int rows = 4; rows <= 17; ++rows) expect_exact({{rows, 512, 1, 1}, {128, 512, 1, 1}}, DType::f32);
}

TEST(Cpu, AWeightGradientThatReadsItsInputInPlaceIsExact) {
  const std::vector<Geometry> geometries{
      {{45, 208, 1, 1}, {200, 208, 1, 1}},  // chunks, and a narrow last panel
      {{9, 1104, 1, 1}, {35, 1104, 1, 1}},  // bands
      {{5, 80, 11, 10}, {33, 80, 1, 1}},    // a sum of two stretches
      {{1, 64, 1, 1}, {32, 64, 1, 1}}};     // a sum of one term
  for (const Geometry& geometry : geometries) expect_exact(geometry, DType::f32);
  expect_exact(geometries[0], DType::f64);
}

TEST(Cpu, ThinTargetsAreExact) {
  const std::vector<Geometry> geometries{
      {{41, 6, 14, 14}, {16, 6, 5, 5}},       // chunks of samples
      {{1, 2, 90, 75}, {1, 2, 2, 4}, 1, 2},   // chunks of lines
      {{2, 1, 3, 4000}, {2, 1, 2, 3}, 1, 1},  // chunks of one line
      {{3, 2, 13, 17}, {1, 2, 3, 4}, 2, 5},   // the phases of a stride, and windows that miss the input
      {{3, 1, 11, 13}, {4, 1, 2, 2}, 3, 0},   // pixels that no window reads
      {{9, 70, 8, 9}, {2, 70, 3, 3}, 1, 1},   // a wide source
      {{2, 2, 4, 90}, {2, 2, 2, 37}, 1, 1}};  // several panels
  for (const Geometry& geometry : geometries) expect_exact(geometry, DType::f32);
  expect_exact(geometries[1], DType::f64);
}

TEST(Cpu, DepthwisePassesAreExact) {
  const std::vector<Geometry> geometries{
      {{45, 16, 9, 9}, {16, 1, 3, 3}, 1, 1, 16},    // chunks of samples
      {{2, 37, 41, 35}, {37, 1, 3, 5}, 2, 2, 37},   // chunks of lines, a stride, and vectors that overlap
      {{1, 24, 2, 1500}, {24, 1, 2, 3}, 1, 0, 24},  // chunks of one line
      {{3, 17, 5, 7}, {17, 1, 2, 2}, 3, 4, 17},     // windows that miss the input, and pixels that none reads
      {{5, 530, 4, 4}, {530, 1, 3, 3}, 1, 1, 530}};  // more channels than a tile
  for (const Geometry& geometry : geometries) expect_exact(geometry, DType::f32);
  expect_exact(geometries[1], DType::f64);
}

TEST(Cpu, WinogradsPatchesAreExact) {
  const std::vector<Geometry> geometries{
      {{33, 16, 8, 8}, {16, 16, 3, 3}, 1, 1},    // chunks of samples
      {{1, 17, 45, 39}, {23, 17, 3, 3}, 1, 1},   // chunks of lines, half patches, and vectors that overlap
      {{1, 16, 8, 431}, {19, 16, 3, 3}, 1, 0},   // chunks of one line
      {{3, 21, 9, 6}, {16, 21, 3, 3}, 1, 4},     // patches that miss the input
      {{4, 131, 7, 6}, {135, 131, 3, 3}, 1, 1},  // blocks of the weight gradient
      {{8, 131, 7, 6}, {16, 131, 3, 3}, 1, 1},   // the same, split among threads
      {{4, 16, 6, 6}, {515, 16, 3, 3}, 1, 1}};   // more channels than a tile
  for (const Geometry& geometry : geometries) expect_exact(geometry, DType::f32);
  expect_exact(geometries[1], DType::f64);
}

TEST(Cpu, SpecialKernelsMatchThePlainModeInAnyGeometry) {
  std::mt19937 random(3);
  const auto from = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  enum Kind : std::uint8_t { thin_on_both_sides, thin_on_one, depthwise, winograd, kinds };
  for (int round = 0; round < 64; ++round) {
    const int kind = round % kinds;
    const Threads threads(from(1, kind == winograd ? 2 : 5));
    const int channels = kind == thin_on_both_sides ? from(1, 5) : from(16, 35);
    const int filters = kind == depthwise ? channels : kind == winograd ? from(16, 20) : from(1, 5);
    const int groups = kind == depthwise ? channels : 1;
    const int axes = kind == winograd ? 2 : from(1, 3);
    const bool transposed = from(0, 2) == 0;
    Shape input{from(kind == winograd ? 4 : 1, 6), channels};
    Shape filter = transposed ? Shape{channels, filters / groups} : Shape{filters, channels / groups};
    for (int axis = 0; axis < axes; ++axis)
      input.push_back(from(8, 30 / axes)), filter.push_back(kind == winograd ? 3 : from(1, 4));
    const auto each_from = [&](int low, int high) {
      const std::array own{from(low, high), from(low, high), from(low, high)};
      return std::array{PerAxis(own[0]), PerAxis(own[0], own[1]), PerAxis(own[0], own[1], own[2])}.at(axes -
                                                                                                      1);
    };
    const PerAxis stride = each_from(1, kind == winograd ? 1 : 3);
    const PerAxis padding = each_from(0, 3);
    const PerAxis dilation = each_from(1, kind == winograd ? 1 : 2);
    const auto passes = [&](Value x, Value w) {
      const Value y =
          transposed
              ? conv_transpose(x, w,
                               {.stride = stride, .padding = padding, .dilation = dilation, .groups = groups})
              : convolution(x, w,
                            {.stride = stride, .padding = padding, .dilation = dilation, .groups = groups});
      const std::vector<Value> found = gradients(sum(y * floor(y / 8)), {x, w});
      return std::array{y, found[0], found[1]};
    };
    const DType dtype = std::array{DType::f32, DType::f64, DType::bf16}.at(round % 3);
    const Tensor x = random_integers(input, -2, 2, round, dtype);
    const Tensor w = random_integers(filter, -1, 1, round + 1, dtype);
    const Results expected = Step(passes, {.device = Device::cpu(), .plain = true})(x, w);
    const Results found = Step(passes, {.device = Device::cpu()})(x, w);
    for (std::size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(same(found[i], expected[i])) << "result " << i << " of " << input << " with " << filter;
  }
}

TEST(Cpu, OneRowRoundsItsWeightsToTheNearestBf16) {
  const Model model(input(16) | linear(40, {.bias = false}),
                    {.device = Device::cpu(), .precision = Precision::bf16});
  // Just under a power of two, and ties.
  for (const float weight : {1 - 0x1p-24F, 0x1p-22F - 2, 1 + 0x1p-8F, 1 + 0x3p-8F}) {
    model.parameter("0.weight").set(weight);
    EXPECT_TRUE(same(model.predict(Tensor::full({1, 16}, 1)), Tensor::full({1, 40}, 16 * BFloat16(weight))));
  }
}

/// The output and both gradients of a 3x3 convolution.
Results three_passes(const std::vector<Tensor>& operands, DType dtype, bool plain) {
  const auto passes = [](Value x, Value w, Value upstream) {
    const Value y = convolution(x, w, {.padding = 1});
    const std::vector<Value> found = gradients(sum(y * upstream), {x, w});
    return std::array{y, found[0], found[1]};
  };
  return Step(passes, {.device = Device::cpu(), .plain = plain})(operands[0].to(dtype), operands[1].to(dtype),
                                                                 operands[2].to(dtype));
}

TEST(Cpu, WinogradRoundsAboutAsLittleAsTheDirectSum) {
  const Threads threads(2);
  const std::vector operands{random_tensor({8, 32, 12, 12}, 1, DType::f32),
                             random_tensor({32, 32, 3, 3}, 2, DType::f32),
                             random_tensor({8, 32, 12, 12}, 3, DType::f32)};
  const Results exact = three_passes(operands, DType::f64, true);
  const Results direct = three_passes(operands, DType::f32, true);
  const Results found = three_passes(operands, DType::f32, false);
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const auto error = [&](const Tensor& result) {
      const std::vector<double> values = result.to_vector<double>();
      return std::sqrt(std::transform_reduce(values.begin(), values.end(),
                                             exact[i].to_vector<double>().begin(), 0.0, std::plus{},
                                             [](double a, double b) { return (a - b) * (a - b); }));
    };
    EXPECT_FALSE(same(found[i], direct[i])) << "result " << i << " was summed directly";
    EXPECT_LT(error(found[i]), 1.5 * error(direct[i])) << "result " << i;
  }
}

TEST(Cpu, WinogradKeepsAPixelToItsOwnWindow) {
  const Threads threads(1);
  const Shape shape{1, 16, 12, 12};
  std::vector operands{random_tensor(shape, 1, DType::f32), random_tensor({16, 16, 3, 3}, 2, DType::f32),
                       random_tensor(shape, 3, DType::f32)};
  const std::vector<float> clean = three_passes(operands, DType::f32, false)[0].to_vector<float>();
  std::vector<float> image = operands[0].to_vector<float>();
  image[5 * 12 + 6] = std::nanf("");
  operands[0] = Tensor(shape, image);
  const std::vector<float> found = three_passes(operands, DType::f32, false)[0].to_vector<float>();
  for (int i = 0; i < shape.size(); ++i) {
    const bool sees_it = std::abs(i / 12 % 12 - 5) <= 1 && std::abs(i % 12 - 6) <= 1;
    EXPECT_TRUE(sees_it ? std::isnan(found[i]) : found[i] == clean[i]) << "element " << i;
  }
}

}  // namespace
}  // namespace lamina::test::cpu_products_test
