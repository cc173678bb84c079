// Sizes at which chunks, splits and wide indices come into play.

#include "tests/cuda/plans.hpp"

namespace lamina::test::size_test {
namespace {

/// The convolution and both of its gradients, on small integers whose sums are exact.
void expect_matches_cpu(const Shape& input, const Shape& filter, const ConvOptions& options) {
  if (!Device::cuda().available()) GTEST_SKIP() << "no GPU";
  const auto passes = [&](Value x, Value w) {
    const Value y = convolution(x, w, options);
    const Value upstream = cast(y > 0, DType::f32) - cast(y < -1, DType::f32);
    const std::vector<Value> found = gradients(sum(y * upstream), {x, w});
    return std::array{y, found[0], found[1]};
  };
  const Tensor x = random_integers(input, -1, 1, 1, DType::f32);
  const Tensor w = random_integers(filter, -1, 1, 2, DType::f32);
  const Results gpu = run_once(Device::cuda(), passes, x, w);
  const Results cpu = run_once(Device::cpu(), passes, x, w);
  for (std::size_t pass = 0; pass < gpu.size(); ++pass) {
    EXPECT_TRUE(gpu[pass].to_vector<float>() == cpu[pass].to_vector<float>()) << "pass " << pass;
  }
}

TEST(Size, ChunksOfWholeSamples) { expect_matches_cpu({37, 8, 96, 96}, {4, 8, 5, 5}, {.padding = 2}); }
TEST(Size, ChunksWithinASample) {
  expect_matches_cpu({2, 8, 701, 643}, {4, 4, 5, 3}, {.stride = {1, 1}, .padding = 1, .groups = 2});
}
TEST(Size, AVeryWideSignal) { expect_matches_cpu({1, 2, 176'000}, {3, 2, 9}, {.stride = 2}); }
TEST(Size, AVeryLargeBatch) { expect_matches_cpu({65'536, 1, 4, 4}, {2, 1, 3, 3}, {}); }

DEVICE_TEST(Size, AColumnMatrixPastTwoBillionElements) {
  constexpr std::int64_t side = 2800;
  const auto along = [](std::int64_t count, const Shape& shape) {
    return reshape(arange(count, DType::f32), shape);
  };
  const auto errors = [&] {
    const Value x = along(side, {1, 1, -1, 1}) + 2 * along(side, {1, 1, 1, -1}) - along(32, {1, -1, 1, 1});
    const Value w = full({1, 32, 3, 3}, 1);
    const Value y = convolution(x, w);
    const Value centre = along(side - 2, {1, 1, -1, 1}) + 2 * along(side - 2, {1, 1, 1, -1}) + 3;
    const auto corner = [=](Value v, int size) { return slice(slice(v, 2, -size, side), 3, -size, side); };
    const std::vector<Value> found = gradients(sum(corner(y, 1)), {x, w});
    return stack({sum(abs(y - 288 * (centre - 15.5))), sum(abs(found[1] - corner(x, 3))),
                  sum(abs(found[0])) - 288, sum(corner(found[0], 3)) - 288},
                 0);
  };
  EXPECT_TRUE(same(run_once(device, errors), list_of({0, 0, 0, 0})));
}

TEST(Size, TheColumnMatrixIsNeverWhole) {
  // 2800 x 2800 pixels of 32 channels and 9 taps pass 2^31 elements.
  const Model model(input(32, 2800, 2800) | conv2d(2, 3, {.padding = 1}), {.device = Device::cpu()});
  detail::Trace trace;
  const Value x = full({1, 32, 2800, 2800}, 1);
  const Value dx = gradient(sum(square(model(x))), x);
  int products = 0;
  for (const detail::Launch& launch :
       make_plan(trace.finish({dx}), detail::cuda::GpuTarget(hopper), {}).launches) {
    if (!launch.tasks[0].call) continue;
    EXPECT_LE(launch.tasks[0].call->config->workspace_bytes, (128 + 32) << 20);  // a chunk, and cuBLAS's own
    ++products;
  }
  EXPECT_EQ(products, 2);
}

}  // namespace
}  // namespace lamina::test::size_test
