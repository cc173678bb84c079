#include <future>
#include <map>
#include <vector>

#include "tests/support.hpp"

namespace lamina::test::predict_test {
namespace {

DEVICE_TEST(Predict, ServesSeveralThreadsAtOnce) {
  const auto network = input(1, 6, 6) | conv2d(3, 3) | batch_norm() | relu() | global_avg_pool() | linear(2);
  const Model model(network, {.device = device, .seed = 1});
  const Model twin(network, {.device = device, .seed = 1});
  std::vector<std::pair<Tensor, Tensor>> cases;
  for (int i = 0; i < 12; ++i) {
    const Tensor x = random_tensor({1 + i % 3, 1, 5 + i % 3, 6}, i, DType::f32);
    cases.emplace_back(x, twin.predict(x));
  }
  std::vector<std::future<int>> threads(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads[thread] = std::async(std::launch::async, [&, thread] {
      int right = 0;
      for (int call = 0; call < 100; ++call) {
        const auto& [x, expected] = cases[(call + 4 * thread) % cases.size()];
        right += same(model.predict(x), expected) ? 1 : 0;
        // One caller's mistake is its own.
        if (thread == 0)
          right -= throws([&] { model.predict(Tensor::full({1, 2, 6, 6}, 0)); }, {"weight"}) ? 0 : 1;
      }
      return right;
    });
  }
  for (std::future<int>& thread : threads) EXPECT_EQ(thread.get(), 100);
}

TEST(Predict, ABadIndexReachesOnlyItsOwnThread) {
  const Model model(input<int>(50) | embedding(9, 64) | linear(64), {.device = Device::cpu()});
  const Tensor good = random_integers({4, 50}, 0, 8, 1), bad = Tensor::full({4, 50}, 9, DType::i32);
  const Tensor expected = model.predict(good);
  std::future<void> other = std::async(std::launch::async, [&] {
    for (int call = 0; call < 200; ++call) EXPECT_TRUE(throws([&] { model.predict(bad); }, {"out of range"}));
  });
  for (int call = 0; call < 200; ++call) EXPECT_TRUE(same(model.predict(good), expected));
  other.get();
}

TEST(Predict, CallsWithEffectsTakeTurns) {
  int seen = 0;
  const auto counting = as_layer([](Scope& self, Value x) {
    const Variable calls = self.state("calls", Tensor::full({}, 0));
    calls.assign(calls + 1);
    return x;
  });
  const Model tapped(input(64) | linear(64) | tap([&](const Tapped&) { ++seen; }), {.device = Device::cpu()});
  const Model counted(input(64) | linear(64) | counting, {.device = Device::cpu()});
  const auto serve = [&] {
    for (int call = 0; call < 200; ++call)
      tapped.predict(Tensor::full({8, 64}, 1)), counted.predict(Tensor::full({8, 64}, 1));
  };
  std::future<void> other = std::async(std::launch::async, serve);
  serve();
  other.get();
  EXPECT_EQ(seen, 400);
  EXPECT_EQ(counted.parameter("1.calls").item(), 400);
}

TEST(Predict, AStepKeepsThePlansUsedLast) {
  std::map<std::int64_t, int> traces;
  Step step([&](Value x) {
    ++traces[x.shape()[0]];
    return sum(x);
  });
  const auto call = [&](int size) { EXPECT_EQ(step(Tensor::full({size}, 1)).item(), size); };
  for (int size = 1; size <= 128; ++size) call(size);
  for (const int size : {1, 129, 1, 3, 2}) call(size);
  EXPECT_EQ(traces[1], 1);
  EXPECT_EQ(traces[3], 1);
  EXPECT_EQ(traces[2], 2);
}

TEST(Predict, ThePlansOfAStepShareOneArena) {
  // The workspace of a plan that fails before it runs is never touched, so it takes no real memory.
  struct Once : Source {
    std::int64_t size() const override { return 2; }
    std::vector<Tensor> sample(std::int64_t index) const override {
      if (index > 0) throw Error("stop");
      return {Tensor::full({}, 1)};
    }
  };
  Batches batches(Dataset(std::make_shared<Once>()), {.device = Device::cpu()});
  Step step([&](Value x) { return broadcast_to(sum(batches.next()[0]) + sum(x), {75'000'000}); });
  const std::size_t before = Device::cpu().memory().current;
  for (int size = 1; size <= 6; ++size) EXPECT_TRUE(throws([&] { step(Tensor::full({size}, 1)); }, {"stop"}));
  EXPECT_EQ((Device::cpu().memory().current - before) / 300'000'000, 1U);
}

}  // namespace
}  // namespace lamina::test::predict_test
