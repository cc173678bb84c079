#include <algorithm>
#include <limits>
#include <random>

#include "tests/support.hpp"

namespace lamina::test::buffer_test {
namespace {

static_assert(!std::is_copy_constructible_v<Buffer<int>> && !std::is_copy_assignable_v<Buffer<int>> &&
              std::is_nothrow_move_constructible_v<Buffer<int>>);

DEVICE_TEST(Buffer, CopiesPartsInAndOut) {
  Buffer<int> buffer(device, std::vector{1, 2, 3, 4});
  EXPECT_EQ(buffer.device(), device);
  buffer.write(std::vector{7, 8}, 1);
  std::vector<int> tail(2);
  buffer.read(tail, 2);
  EXPECT_EQ(tail, (std::vector{8, 4}));
  EXPECT_EQ(buffer.to_vector(), (std::vector{1, 7, 8, 4}));
}

DEVICE_TEST(Buffer, ChecksBounds) {
  Buffer<int> buffer(device, std::vector{1, 2, 3});
  std::vector<int> two(2);
  EXPECT_TRUE(throws([&] { buffer.write(two, 2); }, {"2 elements", "offset 2", "3"}));
  EXPECT_TRUE(throws([&] { buffer.read(two, std::numeric_limits<std::size_t>::max()); }, {"offset"}));
  EXPECT_EQ(buffer.to_vector(), (std::vector{1, 2, 3}));
}

DEVICE_TEST(Buffer, MovesAndMayBeEmpty) {
  Buffer<int> buffer(device, 0);
  EXPECT_TRUE(buffer.to_vector().empty());
  buffer = Buffer<int>(device, std::vector{5});
  const int* address = buffer.data();
  const Buffer<int> heir(std::move(buffer));
  EXPECT_EQ(heir.data(), address);
  EXPECT_EQ(heir.to_vector(), std::vector{5});
}

DEVICE_TEST(Buffer, SurvivesAnImpossibleSize) {
  EXPECT_TRUE(throws([&] { const Buffer<double> huge(device, std::size_t{1} << 62); }, {"out of memory"}));
  EXPECT_TRUE(throws([&] { const Buffer<char> huge(device, std::size_t{1} << 60); },
                     {"out of memory on " + to_string(device), "1152921504606846976 bytes", "are free"}));
  EXPECT_TRUE(
      throws([&] { const PinnedBuffer<char> huge(device, std::size_t{1} << 60); }, {"out of memory"}));
  EXPECT_EQ(Buffer<int>(device, std::vector{5}).to_vector(), std::vector{5});
}

TEST(Buffer, SurvivesAFullGpu) {
  constexpr Device gpu = Device::cuda();
  if (!gpu.available()) GTEST_SKIP() << "no GPU";
  const Buffer<char> kept(gpu, 64 << 20, 'k');
  gpu.trim_memory();
  const MemoryUsage before = gpu.memory();
  const std::size_t too_many = before.free + before.held;
  EXPECT_TRUE(
      throws([&] { const Buffer<char> huge(gpu, too_many); }, {std::to_string(too_many), "are free"}));
  EXPECT_EQ(gpu.memory().current, before.current);
  EXPECT_EQ(Buffer<int>(gpu, 1, 5).to_vector(), std::vector{5});
}

DEVICE_TEST(Buffer, IsMadeFromAValue) {
  using Triple = std::array<char, 3>;
  for (const std::size_t size : {0, 1, 2, 7, 1000}) {
    EXPECT_EQ(Buffer<Triple>(device, size, Triple{1, 2, 3}).to_vector(), std::vector(size, Triple{1, 2, 3}));
  }
}

DEVICE_TEST(Buffer, FollowsAVectorThroughRandomCopies) {
  std::mt19937 random(1);
  std::vector<int> expected(50);
  Buffer<int> buffer(device, expected);
  const Stream stream(device);
  for (int round = 0; round < 100; ++round) {
    const std::size_t count = random() % 51;
    const std::size_t offset = random() % (51 - count);
    std::vector<int> values(count);
    std::ranges::generate(values, random);
    std::ranges::copy(values, expected.begin() + offset);
    const Buffer<int> source(round % 2 == 0 ? device : Device::cpu(), values);
    switch (round % 3) {
      case 0: buffer.write(values, offset); break;
      case 1: buffer.view(offset, count).copy_from(source); break;
      default: buffer.view(offset, count).copy_from(stream, source); stream.synchronize();
    }
    ASSERT_EQ(buffer.to_vector(), expected) << round;
  }
}

DEVICE_TEST(Buffer, CopiesPinnedMemoryOnAStream) {
  PinnedBuffer<int> in(device, 4);
  PinnedBuffer<int> out(device, 2);
  std::ranges::copy(std::array{1, 2, 3, 4}, in.begin());
  const Stream stream(device);
  Buffer<int> first(device, 4);
  Buffer<int> second(device, 4);
  first.write(stream, in);
  second.copy_from(stream, first);
  second.read(stream, out, 1);
  Stream(Device::cpu()).wait_for(stream);
  EXPECT_EQ(out[0], 2);
  EXPECT_EQ(out[1], 3);
  EXPECT_TRUE(throws([&] { out[2] = 0; }, {"no element 2"}));
}

DEVICE_TEST(Buffer, RefusesCopiesThatDontFit) {
  Buffer<int> buffer(device, std::vector{1, 2, 3});
  EXPECT_TRUE(throws([&] { buffer.copy_from(Buffer<int>(device, 2)); }, {"2 elements into 3"}));
  EXPECT_TRUE(throws([&] { buffer.view(0, 2).copy_from(buffer.view(1, 2)); }, {"overlap"}));
  EXPECT_TRUE(throws([&] { buffer.view(1, 2).view(1, 2); }, {"offset 1", "buffer of 2"}));
  const Stream foreign = Stream::main(device.is_cuda() ? Device::cpu() : Device::cuda());
  EXPECT_TRUE(throws([&] { buffer.write(foreign, std::vector{9}); }, {"a stream on"}));
  EXPECT_TRUE(throws([&] { buffer.view()[3] = 0; }, {device.is_cuda() ? "cuda:0" : "no element 3"}));
  EXPECT_EQ(buffer.to_vector(), (std::vector{1, 2, 3}));
}

DEVICE_TEST(Buffer, IsViewedAsAnotherType) {
  const Buffer<float> buffer(device, 3, 1.0F);
  EXPECT_EQ(buffer.view().as<const std::uint32_t>().to_vector(), std::vector<std::uint32_t>(3, 0x3f800000));
  EXPECT_EQ(buffer.view(0, 2).as<const double>().size(), 1U);
  EXPECT_TRUE(throws([&] { buffer.view().as<const double>(); }, {"12 bytes", "8 bytes"}));
  EXPECT_TRUE(throws([&] { buffer.view(1, 2).as<const double>(); }, {"aligned to 8"}));
}

DEVICE_TEST(Device, CountsItsMemoryAndHandsItBack) {
  constexpr std::size_t large = 256 << 20;
  const std::size_t before = device.memory().current;
  device.reset_peak_memory();
  std::optional<Buffer<char>> buffer(std::in_place, device, large);
  const Buffer<int> small(device, 10);
  const MemoryUsage full = device.memory();
  EXPECT_EQ(full.current, before + large + 40);
  EXPECT_GE(full.held, full.current);
  buffer.reset();
  device.trim_memory();
  EXPECT_EQ(device.memory().current, before + 40);
  EXPECT_EQ(device.memory().peak, full.current);
  EXPECT_LT(device.memory().held, full.held);
  device.reset_peak_memory();
  EXPECT_EQ(device.memory().peak, before + 40);
}

TEST(Device, AMissingGpuCanBeNamedButNotUsed) {
  constexpr Device missing = Device::cuda(999);
  EXPECT_FALSE(missing.available());
  EXPECT_EQ(to_string(missing), "cuda:999");
  EXPECT_TRUE(throws([&] { const Buffer<int> buffer(missing, 1); }, {"GPU"}));
  EXPECT_TRUE(throws([&] { const Model model(input(1) | linear(1), {.device = missing}); }, {"GPU"}));
  EXPECT_TRUE(Device::best().available());
}

}  // namespace
}  // namespace lamina::test::buffer_test
