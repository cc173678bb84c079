#include <limits>

#include "tests/support.hpp"

namespace lamina::test {
namespace {

static_assert(!std::is_copy_constructible_v<Buffer<int>> &&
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
  EXPECT_EQ(Buffer<int>(device, std::vector{5}).to_vector(), std::vector{5});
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
}  // namespace lamina::test
