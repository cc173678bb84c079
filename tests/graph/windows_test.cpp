#include <limits>
#include <random>

#include "tests/graph/loops.hpp"
#include "tests/support.hpp"

namespace lamina::test::windows_test {
namespace {

/// A convolution or pooling with random sizes, over one to three spatial axes.
struct Geometry {
  Shape input;
  Shape weight;
  Shape output;
  ConvOptions options;
  bool ceil_mode = false;
};

PerAxis per_axis(const std::vector<int>& v) {
  if (v.size() == 1) return v[0];
  return v.size() == 2 ? PerAxis(v[0], v[1]) : PerAxis(v[0], v[1], v[2]);
}

Geometry random_geometry(int seed, bool pooling) {
  std::mt19937 generator(seed);
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(generator() % (high - low + 1));
  };
  const int axes = seed % 3 + 1;
  const int groups = between(1, 2) * between(1, 2);
  const int batch = between(1, 3);
  const int channels = between(1, 5 - groups);
  const int filters = groups * (pooling ? channels : between(1, 3));
  Geometry geometry{
      {batch, groups * channels}, {filters, channels}, {batch, filters}, {}, pooling && seed % 2 == 1};
  std::vector<int> strides;
  std::vector<int> paddings;
  std::vector<int> dilations;
  for (int axis = 0; axis < axes; ++axis) {
    const int kernel = between(1, 6 - axes);
    const int stride = strides.emplace_back(between(1, 3));
    const int padding = paddings.emplace_back(between(0, pooling ? kernel / 2 : 2));
    const int reach = (kernel - 1) * dilations.emplace_back(between(1, 2)) + 1;
    // An input as long as the dilation leaves no window of a pool with nothing but padding.
    const int size = std::max(pooling ? dilations.back() : 1, reach - 2 * padding) + between(0, 12 / axes);
    geometry.input.push_back(size);
    geometry.weight.push_back(kernel);
    int count = (size + 2 * padding - reach) / stride + 1;
    const bool leaves_some = (count - 1) * stride + reach < size + 2 * padding;
    if (geometry.ceil_mode && leaves_some && count * stride < size + padding) ++count;
    geometry.output.push_back(count);
  }
  geometry.options = {per_axis(strides), per_axis(paddings), per_axis(dilations), groups};
  return geometry;
}

/// Where the `tap` of the weight reads `channel` of the input for the output at `out`; -1 in the padding.
std::int64_t source_of(const Geometry& geometry, const Index& out, const Index& tap, std::int64_t channel) {
  const ConvOptions& options = geometry.options;
  std::int64_t offset = out[0] * geometry.input[1] + channel;
  for (int axis = 0; axis + 2 < geometry.input.rank(); ++axis) {
    const std::int64_t at =
        out[axis + 2] * options.stride[axis] + tap[axis + 2] * options.dilation[axis] - options.padding[axis];
    if (at < 0 || at >= geometry.input[axis + 2]) return -1;
    offset = offset * geometry.input[axis + 2] + at;
  }
  return offset;
}

/// Small integers make every sum exact, whatever its order.
void expect_convolution_matches_loops(Device device, const Geometry& geometry, DType dtype, bool plain) {
  SCOPED_TRACE(to_string(geometry.input) + " with " + to_string(geometry.weight));
  const std::vector<Tensor> arguments{random_integers(geometry.input, -3, 3, 1, dtype),
                                      random_integers(geometry.weight, -3, 3, 2, dtype),
                                      random_integers(geometry.output, -3, 3, 3, dtype)};
  const std::vector<double> x = arguments[0].to_vector<double>();
  const std::vector<double> w = arguments[1].to_vector<double>();
  const std::vector<double> dy = arguments[2].to_vector<double>();
  std::vector<double> y(dy.size());
  std::vector<double> dx(x.size());
  std::vector<double> dw(w.size());
  const std::vector<Index> taps = indices_of(geometry.weight.erased(0).inserted(0, 1));
  std::size_t to = 0;
  for (const Index& out : indices_of(geometry.output)) {
    const std::int64_t group = out[1] / (geometry.weight[0] / geometry.options.groups);
    for (std::size_t tap = 0; tap < taps.size(); ++tap) {
      const std::int64_t from =
          source_of(geometry, out, taps[tap], group * geometry.weight[1] + taps[tap][1]);
      if (from < 0) continue;
      const std::size_t weight = out[1] * taps.size() + tap;
      y[to] += x[from] * w[weight];
      dx[from] += dy[to] * w[weight];
      dw[weight] += dy[to] * x[from];
    }
    ++to;
  }

  const auto passes = [&](Value in, Value weight, Value upstream) {
    const Value out = convolution(in, weight, geometry.options);
    const std::vector<Value> slopes = gradients(sum(out * upstream), {in, weight});
    // The transposed convolution is the adjoint, so the same three results come of it in another order.
    const ConvOptions& options = geometry.options;
    std::vector<int> unread;
    for (int axis = 0; axis + 2 < geometry.input.rank(); ++axis) {
      const std::int64_t reach = (geometry.weight[axis + 2] - 1) * options.dilation[axis] + 1;
      unread.push_back((geometry.input[axis + 2] + 2 * options.padding[axis] - reach) % options.stride[axis]);
    }
    const Value back =
        conv_transpose(upstream, weight,
                       {options.stride, options.padding, per_axis(unread), options.dilation, options.groups});
    const std::vector<Value> back_slopes = gradients(sum(back * in), {upstream, weight});
    return std::array{out, slopes[0], slopes[1], back_slopes[0], back, back_slopes[1]};
  };
  const Results results = Step(passes, {.device = device, .plain = plain})(arguments);
  for (const int first : {0, 3}) {
    EXPECT_TRUE(same(results[first], tensor_of(geometry.output, y, dtype))) << first;
    EXPECT_TRUE(same(results[first + 1], tensor_of(geometry.input, dx, dtype))) << first;
    EXPECT_TRUE(same(results[first + 2], tensor_of(geometry.weight, dw, dtype))) << first;
  }
}

/// Few distinct values make many ties, which the first element must win.
void expect_pooling_matches_loops(Device device, const Geometry& geometry, bool count_padding) {
  SCOPED_TRACE(to_string(geometry.input) + " with " + to_string(geometry.weight));
  const Tensor in = random_integers(geometry.input, -4, 1, 1, DType::f32);
  const Tensor upstream = random_integers(geometry.output, -9, 9, 2, DType::f32);
  const std::vector<double> x = in.to_vector<double>();
  const std::vector<double> dy = upstream.to_vector<double>();
  std::vector<double> y;
  std::vector<double> dx(x.size());
  std::vector<double> average;
  std::vector<double> average_dx(x.size());
  const ConvOptions& options = geometry.options;
  Shape window = geometry.weight;
  window[0] = window[1] = 1;
  const std::vector<Index> taps = indices_of(window);
  for (const Index& out : indices_of(geometry.output)) {
    std::vector<std::int64_t> inside;
    double count = 0;
    for (const Index& tap : taps) {
      const std::int64_t from = source_of(geometry, out, tap, out[1]);
      if (from >= 0) inside.push_back(from);
      bool overhangs = false;
      for (int axis = 0; axis + 2 < window.rank(); ++axis) {
        overhangs |= out[axis + 2] * options.stride[axis] + tap[axis + 2] * options.dilation[axis] >=
                     geometry.input[axis + 2] + 2 * options.padding[axis];
      }
      count += (count_padding ? !overhangs : from >= 0) ? 1 : 0;
    }
    std::int64_t best = inside.at(0);
    average.push_back(0);
    for (const std::int64_t from : inside) {
      if (x[from] > x[best]) best = from;
      average.back() += x[from] / count;
      average_dx[from] += dy[y.size()] / count;
    }
    dx[best] += dy[y.size()];
    y.push_back(x[best]);
  }

  const auto passes = [&](Value v, Value slope) {
    const PerAxis kernel = per_axis(std::vector<int>(window.begin() + 2, window.end()));
    const PoolOptions pool{options.stride, options.padding, options.dilation, geometry.ceil_mode,
                           count_padding};
    const Value largest = max_pool(v, kernel, pool);
    const Value middle = avg_pool(v, kernel, pool);
    return std::array{largest, gradient(sum(largest * slope), v), middle, gradient(sum(middle * slope), v)};
  };
  const Results results = run_once(device, passes, in, upstream);
  EXPECT_TRUE(same(results[0], tensor_of(geometry.output, y)));
  EXPECT_TRUE(same(results[1], tensor_of(geometry.input, dx)));
  EXPECT_TRUE(near(results[2], tensor_of(geometry.output, average), tolerance_of(Precision::f32)));
  EXPECT_TRUE(near(results[3], tensor_of(geometry.input, average_dx), tolerance_of(Precision::f32)));
}

bool add_geometries() {
  constexpr std::array dtypes{DType::f32, DType::f64, DType::f32, DType::bf16};
  for (int seed = 0; seed < 36; ++seed) {
    add_device_test("RandomConvolution", "seed" + std::to_string(seed), [=](Device device) {
      expect_convolution_matches_loops(device, random_geometry(seed, false), dtypes.at(seed % 4),
                                       seed % 5 == 0);
    });
  }
  for (int seed = 0; seed < 24; ++seed) {
    add_device_test("RandomPooling", "seed" + std::to_string(seed), [=](Device device) {
      expect_pooling_matches_loops(device, random_geometry(seed, true), seed % 4 < 2);
    });
  }
  return true;
}

const bool geometries_added = add_geometries();

DEVICE_TEST(Convolution, ManyChannels) {
  const Geometry geometry{{3, 19, 9, 7}, {35, 19, 3, 3}, {3, 35, 5, 4}, {.stride = 2, .padding = 1}};
  expect_convolution_matches_loops(device, geometry, DType::f32, false);
}

DEVICE_TEST(Convolution, VeryWide) {
  expect_convolution_matches_loops(device, {{1, 1, 176000}, {1, 1, 3}, {1, 1, 175998}, {}}, DType::f32,
                                   false);
}

DEVICE_TEST(Convolution, VeryLargeBatch) {
  expect_convolution_matches_loops(device, {{65536, 1, 1, 3}, {1, 1, 1, 2}, {65536, 1, 1, 2}, {}}, DType::f32,
                                   false);
}

DEVICE_TEST(Pooling, NaNIsNotSwallowed) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  constexpr double lowest = -std::numeric_limits<double>::infinity();
  const Tensor x = tensor_of({1, 1, 6}, {nan, 1, 1, nan, lowest, lowest});
  EXPECT_TRUE(same(
      run_once(device, [](Value v) { return max_pool(v, 2); }, x), tensor_of({1, 1, 3}, {nan, nan, lowest})));
}

DEVICE_TEST(Pooling, PaddingNeverTakesTheGradient) {
  const auto slope = [](Value x) { return gradient(sum(max_pool(x, 2, {.padding = 1})), x); };
  const Tensor x = Tensor::full({1, 1, 2}, -std::numeric_limits<double>::infinity());
  EXPECT_TRUE(same(run_once(device, slope, x), tensor_of({1, 1, 2}, {1, 1})));
}

}  // namespace
}  // namespace lamina::test::windows_test
