// What needs nvcc: `launch`, the device's side of the exchange buffers, and images built ahead of time.

#include <lamina/cuda.hpp>

#include <numeric>

#include "cubin_image.h"
#include "fatbin_image.h"
#include "ptx_image.h"
#include "tests/support.hpp"

namespace lamina::test {
namespace {

constexpr Device gpu = Device::cuda();

class Nvcc : public testing::Test {
  void SetUp() override {
    if (!gpu.available()) GTEST_SKIP() << "no GPU";
  }
};

struct Pair {
  char small;
  double large;
};

__global__ void collect(double* out, char a, double b, short c, float d, long e, bool f, Pair g, unsigned h,
                        int i, char j, double k, short l, float m, long n, int o, int p, int q, int r, int s,
                        int t, int u, int v, const int* w) {
  int at = 0;
  const auto store = [&](auto... values) { ((out[at++] = static_cast<double>(values)), ...); };
  store(f, a, b, c, d, e, g.small, g.large, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, *w);
}

TEST_F(Nvcc, LaunchPassesTwentyFourArguments) {
  Buffer<double> out(gpu, 24);
  const Buffer<int> last(gpu, 1, 24);
  launch(collect, {}, out.data(), 2, 3, 4, 5, 6, true, Pair{7, 8}, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19,
         20, 21, 22, 23, last.data());
  std::vector<double> expected(24);
  std::iota(expected.begin(), expected.end(), 1);
  EXPECT_EQ(out.to_vector(), expected);
}

__global__ void reverse_in_shared(int* values, int count) {
  extern __shared__ int staged[];
  for (int at = threadIdx.x; at < count; at += blockDim.x) staged[at] = values[at];
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += blockDim.x) values[at] = staged[count - 1 - at];
}

TEST_F(Nvcc, LaunchRaisesTheSharedMemoryLimitAndTakesAStream) {
  std::vector<int> values(15'000);
  std::iota(values.begin(), values.end(), 0);
  const Stream stream(gpu);
  Buffer<int> buffer(gpu, values);
  launch(reverse_in_shared, {.block = 256, .shared_bytes = 60'000, .stream = stream}, buffer.data(), 15'000);
  stream.synchronize();
  EXPECT_EQ(buffer.to_vector(), std::vector<int>(values.rbegin(), values.rend()));
}

TEST_F(Nvcc, LaunchErrorsNameTheKernel) {
  Buffer<int> buffer(gpu, std::vector{1, 2});
  EXPECT_TRUE(throws([&] { launch(reverse_in_shared, {.block = 5000}, buffer.data(), 0); },
                     {"reverse_in_shared", "block 5000x1x1"}));
  launch(reverse_in_shared, {.shared_bytes = 8}, buffer.data(), 2);
  EXPECT_EQ(buffer.to_vector(), (std::vector{2, 1}));
}

TEST(Launch, RefusesAMissingGpu) {
  const LaunchConfig config{.stream = Stream::main(Device::cuda(999))};
  EXPECT_TRUE(throws([&] { launch(reverse_in_shared, config, nullptr, 0); }, {"GPU"}));
}

__global__ void add_and_square(const float* in, float* sums, float* squares) {
  sums[threadIdx.x] += in[threadIdx.x];
  squares[threadIdx.x] = in[threadIdx.x] * in[threadIdx.x];
}

TEST_F(Nvcc, KernelsBorrowExchangeBuffers) {
  ExchangeBuffer<float, Direction::to_device> in(gpu, 3);
  ExchangeBuffer<float, Direction::both> sums(gpu, 3);
  ExchangeBuffer<float, Direction::to_host> squares(gpu, 3);
  std::iota(in.host().begin(), in.host().end(), 1.0F);
  launch(add_and_square, {.block = 3}, in.lend().data(), sums.lend().data(), squares.lend().data());
  EXPECT_EQ(sums.host()[2], 3);
  EXPECT_EQ(squares.host()[2], 9);

  in.host()[2] = 5;
  const Stream stream(gpu);
  for (int round = 0; round < 2; ++round) {
    launch(add_and_square, {.block = 3, .stream = stream}, in.lend(stream).data(), sums.lend(stream).data(),
           squares.lend(stream).data());
  }
  EXPECT_EQ(sums.host()[2], 13);
  EXPECT_EQ(squares.host()[2], 25);
}

__global__ void halve_evens(ThreadValues<int, Direction::to_device> in,
                            ThreadValues<float, Direction::to_host> out) {
  int value = 0;
  if (in.take(value) && value % 2 == 0) out.put(static_cast<float>(value) / 2);
}

TEST_F(Nvcc, ThreadsTakeAndPutTheirOwnValues) {
  ValueBuffer<int, Direction::to_device> in(gpu, 90);
  ValueBuffer<float, Direction::to_host> out(gpu, 90);
  in.set(0, 8);
  in.set(37, 3);
  in.set(89, 6);
  launch(halve_evens, {.grid = {2, 2, 2}, .block = {3, 2, 2}}, in.lend(), out.lend());
  EXPECT_EQ(out.entries(), (std::vector<std::pair<std::size_t, float>>{{0, 4.0F}, {89, 3.0F}}));
}

__global__ void put_position(ThreadValues<unsigned, Direction::both> values) {
  values.put(threadIdx.x + 10 * threadIdx.y + 100 * blockIdx.x + 1000 * blockIdx.y);
}

TEST_F(Nvcc, ThreadsAreNumberedBlockByBlock) {
  ValueBuffer<unsigned, Direction::both> values(gpu, 24);
  launch(put_position, {.grid = {2, 2}, .block = {3, 2}}, values.lend());
  EXPECT_EQ(values.entries().size(), 24U);
  EXPECT_EQ(values.get(4), 11U);
  EXPECT_EQ(values.get(8), 102U);
  EXPECT_EQ(values.get(23), 1112U);
}

__global__ void negate(const float* in, float* out) { out[threadIdx.x] = -in[threadIdx.x]; }

TEST_F(Nvcc, ACustomOpMayUseLaunch) {
  const CustomOp op{.name = "negate", .cuda = [](const OpCall& call) {
                      launch(negate, {.block = 2, .stream = call.stream()}, call.input<float>(0).data(),
                             call.output<float>().data());
                    }};
  Step step([&](Value x) { return op({x + 1}, x.shape(), x.dtype()) * 2; }, {.device = gpu});
  EXPECT_TRUE(same(step(list_of({1, 2}, DType::f32)), list_of({-4, -6})));
  EXPECT_TRUE(same(step(list_of({3, 4}, DType::f32)), list_of({-8, -10})));
}

/// The image and the module are gone before the kernel runs, and the kernel before its result is read.
std::vector<int> run_ramp(std::span<const unsigned char> image) {
  const auto load = [&] {
    const std::vector<unsigned char> copy(image.begin(), image.end());
    return Kernel<int*, int>(Module::from_image(std::as_bytes(std::span(copy))), "ramp");
  };
  Buffer<int> out(gpu, 3);
  load()({.block = 3}, out.data(), 7);
  return out.to_vector();
}

TEST_F(Nvcc, LoadsPtx) { EXPECT_EQ(run_ramp(ptx_image), (std::vector{0, 7, 14})); }
TEST_F(Nvcc, LoadsAFatbin) { EXPECT_EQ(run_ramp(fatbin_image), (std::vector{0, 7, 14})); }

TEST_F(Nvcc, LoadsACubinOnItsOwnArchitectureOnly) {
  int major = 0;
  ASSERT_EQ(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0), cudaSuccess);
  if (major == 9) {
    EXPECT_EQ(run_ramp(cubin_image), (std::vector{0, 7, 14}));
  } else {
    EXPECT_THROW(run_ramp(cubin_image), Error);
  }
}

TEST(Module, RefusesAnImageThatIsCutOff) {
  using Image = std::span<const unsigned char>;
  for (const Image image : {Image(cubin_image), Image(fatbin_image)}) {
    for (const std::size_t size : {std::size_t{6}, image.size() / 2, image.size() - 1}) {
      EXPECT_TRUE(throws([&] { Module::from_image(std::as_bytes(image.first(size))); }, {"cut off"}));
    }
  }
}

TEST(Module, PassesWholeImagesOnToTheDriver) {
  if (gpu.available()) GTEST_SKIP() << "the images are run instead";
  using Image = std::span<const unsigned char>;
  for (const Image image : {Image(ptx_image), Image(cubin_image), Image(fatbin_image)}) {
    EXPECT_TRUE(throws([&] { Module::from_image(std::as_bytes(image)); }, {"GPU"}));
  }
}

}  // namespace
}  // namespace lamina::test
