#include <lamina/cuda.hpp>

#include "tests/support.hpp"

namespace lamina::test::exchange_buffer_test {
namespace {

using enum Direction;
using Entries = std::vector<std::pair<std::size_t, int>>;

static_assert(!std::is_copy_constructible_v<ExchangeBuffer<int, both>> &&
              !std::is_copy_constructible_v<Loan<int>> && std::is_move_assignable_v<ValueBuffer<int, both>>);

std::vector<int> copy_of(std::span<const int> values) { return {values.begin(), values.end()}; }

DEVICE_TEST(ExchangeBuffer, CopiesBothWays) {
  ExchangeBuffer<int, both> buffer(device, 3);
  buffer.host()[1] = 5;
  const std::span<int> host = buffer.host();
  {
    const Loan<int> loan = buffer.lend();
    EXPECT_EQ(loan.view().to_vector(), (std::vector{0, 5, 0}));
    loan.view().write(std::vector{7}, 2);
    EXPECT_EQ(host[2], 0);
  }
  EXPECT_EQ(copy_of(host), (std::vector{0, 5, 7}));
}

DEVICE_TEST(ExchangeBuffer, CopiesNothingBackIfItOnlyGoesToTheDevice) {
  ExchangeBuffer<int, to_device> buffer(device, 1);
  buffer.host()[0] = 5;
  {
    const Loan<const int> loan = buffer.lend();
    EXPECT_EQ(loan.view().to_vector(), std::vector{5});
    BufferView(device, const_cast<int*>(loan.data()), 1).fill(9);
  }
  EXPECT_EQ(buffer.host()[0], 5);
}

DEVICE_TEST(ExchangeBuffer, CopiesNothingInIfItOnlyGoesToTheHost) {
  ExchangeBuffer<int, to_host> buffer(device, 2);
  buffer.lend().view().fill(9);
  EXPECT_EQ(copy_of(buffer.host()), (std::vector{9, 9}));
  buffer.lend().view().write(std::vector{4});
  EXPECT_EQ(copy_of(buffer.host()), (std::vector{4, 0}));
}

DEVICE_TEST(ExchangeBuffer, PassesFromStreamToStream) {
  ExchangeBuffer<int, both> buffer(device, 3);
  buffer.host()[0] = 5;
  const std::array streams{Stream(device), Stream(device)};
  for (std::size_t at = 0; at < 2; ++at) {
    const Loan<int> loan = buffer.lend(streams[at]);
    loan.view().view(at + 1, 1).copy_from(streams[at], loan.view().view(at, 1));
  }
  EXPECT_EQ(copy_of(buffer.host()), (std::vector{5, 5, 5}));
}

DEVICE_TEST(ExchangeBuffer, HasOneUserAtATime) {
  std::optional<ExchangeBuffer<int, both>> buffer(std::in_place, device, 1);
  const Loan<int> loan = buffer->lend();
  EXPECT_TRUE(throws([&] { buffer->host(); }, {"lent"}));
  EXPECT_TRUE(throws([&] { const auto second = buffer->lend(); }, {"already lent"}));
  {
    const auto heir = *std::move(buffer);
  }
  EXPECT_TRUE(throws([&] { buffer->host(); }, {"moved from"}));  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(loan.view().to_vector(), std::vector{0});
}

DEVICE_TEST(ExchangeBuffer, MayBeEmpty) {
  ExchangeBuffer<int, to_host> buffer(device, 0);
  EXPECT_EQ(buffer.lend().size(), 0U);
  EXPECT_TRUE(buffer.host().empty());
}

TEST(ExchangeBuffer, RefusesAnotherDevicesStream) {
  ExchangeBuffer<int, both> buffer(Device::cpu(), 1);
  EXPECT_TRUE(
      throws([&] { const auto loan = buffer.lend(Stream::main(Device::cuda())); }, {"cpu", "cuda:0"}));
  EXPECT_EQ(buffer.lend().size(), 1U);
}

DEVICE_TEST(ValueBuffer, KeepsWhatNoThreadTakes) {
  ValueBuffer<int, both> values(device, 3);
  EXPECT_TRUE(values.entries().empty());
  values.fill(7);
  values.set(1, std::nullopt);
  {
    const auto lent = values.lend(Stream(device));
  }
  EXPECT_EQ(values.entries(), (Entries{{0, 7}, {2, 7}}));
  EXPECT_EQ(values.get(1), std::nullopt);
  EXPECT_TRUE(throws([&] { values.set(3, 1); }, {"no element 3"}));
}

TEST(ValueBuffer, AThreadTakesItsValueOnce) {
  ValueBuffer<int, both> values(Device::cpu(), 3);
  values.set(1, 4);
  {
    const auto lent = values.lend();
    const ThreadValues<int, both> threads = lent;
    int value = 0;
    EXPECT_FALSE(threads.take(0, value));
    EXPECT_TRUE(threads.take(1, value));
    EXPECT_FALSE(threads.take(1, value));
    EXPECT_FALSE(threads.take(3, value));
    EXPECT_TRUE(threads.put(2, value + 1));
    EXPECT_FALSE(threads.put(3, value));
  }
  EXPECT_EQ(values.entries(), (Entries{{2, 5}}));
}

TEST(ValueBuffer, OneWayBuffersStartEachLoanAfresh) {
  ValueBuffer<int, to_device> questions(Device::cpu(), 2);
  ValueBuffer<int, to_host> answers(Device::cpu(), 2);
  questions.set(0, 3);
  for (std::size_t round = 0; round < 2; ++round) {
    int value = 0;
    EXPECT_TRUE(questions.lend().values().take(0, value));
    answers.lend().values().put(round, value);
    EXPECT_EQ(answers.entries(), (Entries{{round, 3}}));
  }
}

}  // namespace
}  // namespace lamina::test::exchange_buffer_test
