// Finite differences never reach the bf16 kernels, and a bf16 tolerance would hide a dropped border tap.
// So each engine must equal the plain mode exactly, on small integers whose sums are exact in float.

#include <random>

#include "tests/cuda/plans.hpp"

namespace lamina::test::engines_test {
namespace {

using Names = std::set<std::string>;

struct Geometry {
  Shape input;
  Shape filter;
  ConvOptions options = {};
  Precision precision = Precision::bf16;
};

/// All three passes, each with a program behind it, and sums for each channel.
std::vector<Value> passes(const Geometry& geometry, Value x, Value w) {
  x = cast(x, detail::factor_type(geometry.precision));
  detail::Trace::current().precision = geometry.precision;
  const Value y = geometry.input.rank() == 2 ? linear(x, w) : convolution(x, w, geometry.options);
  const Value wide = cast(y, DType::f32);
  const Value upstream = cast(wide > 1, DType::f32) - cast(wide < 0, DType::f32);
  const std::vector<Value> found = gradients(sum(wide * upstream), {x, w});
  std::vector<int> pixels{0};
  for (int axis = 2; axis < geometry.input.rank(); ++axis) pixels.push_back(axis);
  const Value masked = cast(where(x > 0, found[0], 0), DType::f32);
  return {y, found[0], found[1], sum(upstream, pixels), sum(cast(masked > 2, DType::f32), pixels)};
}

/// The first words of the kernels' names.
Names engines_used(const Geometry& geometry, ConvEngine engine) {
  detail::Trace trace;
  const std::vector<Value> results = passes(geometry, full(geometry.input, 1), full(geometry.filter, 2));
  Names kinds;
  for (const detail::Launch& launch :
       make_plan(trace.finish(results), detail::cuda::GpuTarget(hopper), {.engine = engine}).launches) {
    if (const auto& call = launch.tasks[0].call)
      kinds.insert(call->config->name.substr(0, call->config->name.find(' ')));
  }
  return kinds;
}

void expect_exact(const Geometry& geometry, ConvEngine engine, Device device) {
  const Tensor x = random_integers(geometry.input, -2, 2, 1, DType::f32);
  const Tensor w = random_integers(geometry.filter, -1, 1, 2, DType::f32);
  const auto function = [&](Value input, Value filter) { return passes(geometry, input, filter); };
  const Results fast = Step(function, {.device = device, .engine = engine})(x, w);
  const Results plain = Step(function, {.device = Device::cpu(), .plain = true})(x, w);
  for (std::size_t i = 0; i < fast.size(); ++i) {
    EXPECT_TRUE(same(fast[i], plain[i]))
        << "result " << i << " of " << geometry.input << " with " << geometry.filter;
  }
}

Geometry random_geometry(unsigned seed) {
  std::mt19937 random(seed);
  const auto from = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const auto width = [&] { return std::array{from(1, 7), from(8, 40), 8 * from(1, 9)}.at(from(0, 2)); };
  const int axes = std::array{0, 1, 2, 2, 2, 2, 3}.at(seed % 7);
  const int most_samples = seed % 2 == 0 ? 24 : 160;  // only many rows are staged
  const int channels = axes == 0 ? from(1, 900) : width();
  Geometry geometry{{axes == 0 ? from(1, 300) : from(1, most_samples), channels}, {width(), channels}};
  std::array<std::array<int, 3>, 3> settings{};
  auto& [stride, padding, dilation] = settings;
  for (int axis = 0; axis < axes; ++axis) {
    const int kernel = from(1, axes == 3 ? 3 : 5);
    stride.at(axis) = from(0, 1) == 0 ? 1 : from(2, 3);
    dilation.at(axis) = stride.at(axis) == 1 ? from(1, 2) : 1;
    padding.at(axis) = from(0, kernel);
    geometry.filter.push_back(kernel);
    geometry.input.push_back((kernel - 1) * dilation.at(axis) + from(1, axes == 3 ? 5 : 19));
  }
  const auto per_axis = [&](const std::array<int, 3>& each) {
    return axes == 3   ? PerAxis(each[0], each[1], each[2])
           : axes == 2 ? PerAxis(each[0], each[1])
                       : PerAxis(each[0]);
  };
  geometry.options = {per_axis(stride), per_axis(padding), per_axis(dilation)};
  return geometry;
}

/// Wide enough, and with enough work, for Hopper's engine.
Geometry wide_geometry(unsigned seed) {
  std::mt19937 random(seed);
  const auto from = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const auto width = [&] { return from(0, 2) == 0 ? from(48, 200) : 64 * from(1, 4); };
  const int channels = width();
  const int stride = seed % 3 == 0 ? 2 : 1;
  Geometry geometry{{1, channels, from(7, 20), from(7, 20)},
                    {width(), channels, from(1, 4), from(1, 3)},
                    {.stride = {stride, seed % 6 == 0 ? 3 : stride},
                     .padding = {from(0, 2), from(0, 1)},
                     .dilation = seed % 3 == 1 ? 2 : 1}};
  if (seed % 8 == 7) geometry = {{1, 3 * channels}, {2 * geometry.filter[0], 3 * channels}};
  while (engines_used(geometry, ConvEngine::automatic) != Names{"wgmma"} && geometry.input[0] < 100'000) {
    geometry.input[0] = geometry.input[0] * 3 / 2 + 1;
  }
  return geometry;
}

/// `geometry` with so many groups, each of which has `channels` and `filters`.
Geometry in_groups(Geometry geometry, int groups, int channels, int filters) {
  geometry.input[1] = groups * channels;
  geometry.filter[0] = groups * filters;
  geometry.filter[1] = channels;
  geometry.options.groups = groups;
  return geometry;
}

const std::vector<Geometry> wide_groups{
    in_groups({{20, 0, 28, 28}, {0, 0, 3, 3}, {.padding = 1}}, 32, 8, 8),
    in_groups({{48, 0, 29, 27}, {0, 0, 3, 3}, {.stride = 2, .padding = 1}}, 5, 24, 40),
    in_groups({{16, 0, 14, 14}, {0, 0, 3, 3}, {.padding = 1}}, 2, 160, 128),
    in_groups({{64, 0, 28, 28}, {0, 0, 1, 1}}, 3, 100, 50)};

const std::vector<Geometry> depthwise{
    in_groups({{3, 0, 28, 31}, {0, 0, 7, 7}, {.padding = 3}}, 96, 1, 1),
    in_groups({{5, 0, 17, 40}, {0, 0, 5, 5}, {.stride = 2, .padding = 2}}, 7, 1, 1),
    in_groups({{2, 0, 20, 19}, {0, 0, 13, 13}, {.padding = 6}}, 64, 1, 1),
    in_groups({{2, 0, 21, 22}, {0, 0, 4, 5}, {.padding = 3, .dilation = {2, 4}}}, 10, 1, 1),
    in_groups({{4, 0, 301}, {0, 0, 31}, {.stride = 3, .padding = 15}}, 34, 1, 1),
    in_groups({{2, 0, 6, 7, 9}, {0, 0, 3, 3, 3}, {.stride = {2, 1, 2}, .padding = 1}}, 4, 1, 1)};

const bool added = [] {
  const auto on_gpu = [](const std::string& name, const std::function<void(Device)>& body) {
    add_device_test("Engines", name, [=](Device device) {
      if (!device.is_cuda()) GTEST_SKIP() << "the CPU has one engine";
      if (!device.accelerates(Precision::bf16)) GTEST_SKIP() << "no bf16 tensor cores";
      body(device);
    });
  };
  for (unsigned seed = 0; seed < 56; ++seed) {
    const std::string number = std::to_string(seed);
    on_gpu("Implicit" + number,
           [=](Device device) { expect_exact(random_geometry(seed), ConvEngine::implicit, device); });
    if (seed < 14)
      on_gpu("Im2col" + number,
             [=](Device device) { expect_exact(random_geometry(seed), ConvEngine::im2col, device); });
    if (seed < 24)
      on_gpu("Wide" + number,
             [=](Device device) { expect_exact(wide_geometry(seed), ConvEngine::automatic, device); });
  }
  for (unsigned seed = 0; seed < 7; ++seed) {
    on_gpu("InF16_" + std::to_string(seed), [=](Device device) {
      Geometry narrow = random_geometry(seed), wide = wide_geometry(seed);
      narrow.precision = wide.precision = Precision::f16;
      expect_exact(narrow, ConvEngine::implicit, device);
      expect_exact(narrow, ConvEngine::im2col, device);
      expect_exact(wide, ConvEngine::automatic, device);
    });
  }
  for (unsigned seed = 0; seed < 14; ++seed) {
    on_gpu("InFloats" + std::to_string(seed), [=](Device device) {
      Geometry narrow = random_geometry(seed), wide = wide_geometry(seed);
      narrow.precision = seed % 3 == 0 ? Precision::f32 : Precision::tf32;
      wide.precision = seed % 3 == 1 ? Precision::f32 : Precision::tf32;
      expect_exact(narrow, ConvEngine::implicit, device);
      if (seed < 8) expect_exact(wide, ConvEngine::automatic, device);
    });
    if (seed % 7 == 0) continue;
    on_gpu("Groups" + std::to_string(seed), [=](Device device) {
      const int number = static_cast<int>(seed);
      Geometry geometry =
          in_groups(random_geometry(seed), 2 + number * 5 % 7, 1 + number * 3 % 20, 1 + number * 7 % 23);
      expect_exact(geometry, ConvEngine::implicit, device);
      geometry.precision = Precision::tf32;
      if (geometry.options.groups == 8) expect_exact(geometry, ConvEngine::implicit, device);
    });
  }
  for (const std::vector<Geometry>* list : {&wide_groups, &depthwise}) {
    for (int number = 0; const Geometry& geometry : *list) {
      on_gpu((list == &depthwise ? "Depthwise" : "WideGroups") + std::to_string(number++),
             [=](Device device) {
               for (const Precision precision : {Precision::bf16, Precision::tf32})
                 expect_exact({geometry.input, geometry.filter, geometry.options, precision},
                              ConvEngine::automatic, device);
             });
    }
  }
  on_gpu("ExactFloatsKeepTheirDigits", [](Device device) {
    const auto function = [](Value x, Value w) {
      detail::Trace::current().precision = x.dtype() == DType::f64 ? Precision::f64 : Precision::f32;
      const Value y = convolution(x * x, w * w, {.padding = 1});
      return std::array{y, gradient(sum(y * y), x), gradient(sum(y * y), w)};
    };
    // The first is small enough for mma.sync.
    for (const int samples : {2, 64}) {
      const Tensor x = random_tensor({samples, 256, 8, 8}, 1, DType::f32),
                   w = random_tensor({64, 256, 3, 3}, 2, DType::f32);
      const Results fast = Step(function, {.device = device, .engine = ConvEngine::implicit})(x, w);
      const Results exact = Step(function, {.device = device})(x.to(DType::f64), w.to(DType::f64));
      for (std::size_t i = 0; i < fast.size(); ++i)
        EXPECT_TRUE(near(fast[i], exact[i], 16 * 0x1p-23)) << samples << ' ' << i;
    }
  });
  // Long sums that are split, and more tiles than blocks.
  const std::vector<Geometry> large{
      {{96, 9216}, {64, 9216}},
      {{200, 16, 32, 32}, {16, 16, 3, 3}, {.padding = 1}},
      {{40, 32, 26, 26}, {64, 32, 3, 3}},
      {{50, 20, 22, 23}, {50, 20, 5, 5}, {.padding = 2}},
      {{33, 16, 31, 32}, {32, 16, 3, 3}, {.stride = 2, .padding = 1}},
      {{70, 64, 8, 8}, {64, 64, 3, 3}, {.padding = 1}},
      {{130, 6, 14, 14}, {16, 6, 5, 5}},
      {{6, 8, 9, 12, 13}, {24, 8, 3, 3, 2}, {.padding = {1, 2, 0}, .dilation = {1, 2, 1}}},
      {{32, 64, 56, 56}, {128, 64, 1, 1}},
      {{1, 64, 70'000}, {64, 64, 3}, {.padding = 1}},
      {{20, 16, 37, 41}, {24, 16, 6, 3}, {.stride = {4, 5}, .padding = 2}},
      {{9, 3, 97, 97}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}},
      {{70, 64, 32, 32}, {128, 64, 3, 3}, {.padding = 1}},
      {{4100, 512}, {1003, 512}},
      {{4100, 1003}, {515, 1003}},
      {{1030, 64}, {131 * 128, 64}},  // a cluster with an idle block
      {{260, 128, 8, 8}, {512, 128, 3, 3}, {.padding = 1}}};
  for (const Geometry& geometry : large) {
    on_gpu("Large" + std::to_string(&geometry - large.data()),
           [=](Device device) { expect_exact(geometry, ConvEngine::automatic, device); });
  }
  on_gpu("AWeightGradientInTf32KeepsTheRangeOfFloats", [](Device device) {
    const auto function = [](Value x, Value upstream, Value scales, Value w) {
      detail::Trace::current().precision = Precision::tf32;
      return gradient(sum(convolution(x * scales, w, {.padding = 1}) * (upstream * flip(scales, 0))), w);
    };
    std::vector<double> scales(64);
    for (int channel = 1; channel < 64; ++channel) scales[channel] = std::ldexp(1, channel * 7 % 101 - 50);
    const std::vector in{random_integers({60, 64, 16, 16}, -2047, 2047, 1, DType::f32),
                         random_integers({60, 64, 16, 16}, 0, 1, 2, DType::f32),
                         Tensor({64, 1, 1}, scales).to(DType::f32), Tensor::full({64, 64, 3, 3}, 1)};
    EXPECT_TRUE(same(Step(function, {.device = device})(in),
                     Step(function, {.device = Device::cpu(), .plain = true})(in)));
  });
  on_gpu("OneRowReshapedIntoRaggedRows", [](Device device) {
    const auto function = [](Value x, Value first, Value second) {
      detail::Trace::current().precision = Precision::bf16;
      return linear(reshape(linear(x, first), {2, 257}), second);
    };
    const std::vector in{random_integers({1, 64}, -1, 1, 1, DType::f32),
                         random_integers({514, 64}, -1, 1, 2, DType::f32),
                         random_integers({8, 257}, -1, 1, 3, DType::f32)};
    EXPECT_TRUE(same(Step(function, {.device = device})(in), Step(function, {.device = Device::cpu()})(in)));
  });
  on_gpu("NestedGradientsAndOneTensorAsBothOperands", [](Device device) {
    const auto function = [](Value x) {
      detail::Trace::current().precision = Precision::bf16;
      const Value first = gradient(sum(cast(linear(x, x), DType::f32) * cast(x > 0, DType::f32)), x);
      return std::array{first, gradient(sum(first * x), x)};
    };
    const Tensor x = random_integers({40, 40}, -1, 1, 1, DType::f32);
    const Results fast = Step(function, {.device = device, .engine = ConvEngine::implicit})(x);
    const Results plain = Step(function, {.device = Device::cpu(), .plain = true})(x);
    EXPECT_TRUE(same(fast[0], plain[0]));
    EXPECT_TRUE(same(fast[1], plain[1]));
  });
  return true;
}();

TEST(EngineChoice, FollowsTheOption) {
  for (unsigned seed = 0; seed < 56; ++seed) {
    EXPECT_EQ(engines_used(random_geometry(seed), ConvEngine::im2col), Names{"cublas"});
    EXPECT_FALSE(engines_used(random_geometry(seed), ConvEngine::implicit).contains("cublas"));
  }
  for (unsigned seed = 0; seed < 24; ++seed)
    EXPECT_EQ(engines_used(wide_geometry(seed), ConvEngine::automatic), Names{"wgmma"});
  for (const Geometry& geometry : wide_groups)
    EXPECT_EQ(engines_used(geometry, ConvEngine::automatic), Names{"wgmma"});
  for (const Geometry& geometry : depthwise)
    EXPECT_EQ(engines_used(geometry, ConvEngine::automatic), Names{"depthwise"});
  Geometry grouped{{2, 8, 5, 5}, {6, 4, 3, 3}, {.groups = 2}};
  EXPECT_EQ(engines_used(grouped, ConvEngine::automatic), Names{"mma"});
  grouped.precision = Precision::f32;
  EXPECT_EQ(engines_used(grouped, ConvEngine::automatic), Names{"cublas"});
  EXPECT_TRUE(throws([&] { engines_used(grouped, ConvEngine::implicit); }, {"implicit", "groups"}));
}

}  // namespace
}  // namespace lamina::test::engines_test
