// A GPU runs launches side by side unless the plan orders them, and a missing edge would fail only now and
// then.

#include "tests/cuda/plans.hpp"

namespace lamina::test::ordering_test {
namespace {

using detail::Slot;

bool overlap(const Slot& a, const Slot& b) {
  if (!a.in_arena() || !b.in_arena()) return a.kind == b.kind && a.index == b.index;
  return a.offset < b.offset + b.bytes() && b.offset < a.offset + a.bytes();
}

/// How many pairs of launches meet in memory that one of them writes, with no path between them.
int count_races(const detail::Plan& plan) {
  const std::size_t count = plan.launches.size();
  std::vector<std::vector<Slot>> written(count), touched(count);
  const auto memory = [&](detail::SlotId id) {
    return plan.slots[plan.slots[id].alias == detail::none ? id : plan.slots[id].alias];
  };
  for (std::size_t at = 0; at < count; ++at) {
    for (const detail::Task& task : plan.launches[at].tasks) {
      for (const detail::SlotId id : task.reads()) touched[at].push_back(memory(id));
      for (const detail::SlotId id : task.writes())
        touched[at].push_back(written[at].emplace_back(memory(id)));
    }
  }
  const auto meets = [&](std::size_t writer, std::size_t other) {
    return std::ranges::find_first_of(written[writer], touched[other], overlap) != written[writer].end();
  };
  int races = 0;
  for (std::size_t late = 0; late < count; ++late) {
    std::vector<bool> awaited(count);
    awaited[late] = true;
    for (std::size_t at = late + 1; at-- > 0;) {
      if (!awaited[at]) {
        races += meets(at, late) || meets(late, at) ? 1 : 0;
        continue;
      }
      for (const int before : plan.launches[at].after) awaited[before] = true;
    }
  }
  return races;
}

template <class Network>
void expect_ordered(const Network& network) {
  for (const Precision precision : {Precision::f32, Precision::bf16}) {
    const Model model(network, {.device = Device::cpu(), .precision = precision});
    for (const bool plain : {false, true}) {
      detail::Plan plan = training_plan(model, Adam{}, 24, hopper, {.plain = plain});
      EXPECT_EQ(count_races(plan), 0) << to_string(precision) << (plain ? ", plain" : "");
      plan.launches.back().after.clear();
      EXPECT_GT(count_races(plan), 0) << "with an edge taken out";
    }
  }
}

TEST(Ordering, OfAConvolutionalNetwork) {
  expect_ordered(input(3, 12, 12) | conv2d(16, 3) | batch_norm() | relu() |
                 residual(conv2d(16, 3, {.padding = 1})) |
                 concat(adaptive_avg_pool(3), conv2d(16, 3, {.groups = 16}) | adaptive_max_pool(3)) |
                 flatten() | linear(10));
}

TEST(Ordering, OfSequenceLayers) {
  expect_ordered(input<int>(3) | embedding(20, 16) | transformer_block(2, {.hidden = 32, .causal = true}) |
                 gru(8) | linear(20));
}

}  // namespace
}  // namespace lamina::test::ordering_test
