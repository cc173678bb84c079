// What the ranks do besides giving the right numbers.

#include <algorithm>

#include "tests/distributed/job.hpp"

namespace lamina::test::job_test {
namespace {

Profile profile_of_update(const Model& model, const Tensor& x, const StepOptions& options = {}) {
  Optimizer optimizer(Sgd{}, model);
  return Step([&](Value batch) { optimizer.minimize(mean(square(model(batch)))); }, options).profile({x});
}

double total(const Profile& profile, double Profile::Entry::* figure, const char* layer = nullptr) {
  double sum = 0;
  for (const Profile::Entry& kernel : profile.kernels)
    sum += layer == nullptr || kernel.layer == layer ? kernel.*figure : 0;
  return sum;
}

RANKS_TEST(DivideTheProductsAndSendEachGradientOnce) {
  const Model model(
      input(8, 16) | transformer_block(2, {.hidden = 8}) | lstm(16) | conv1d(4, 3) | batch_norm(),
      {.device = device});
  const Tensor x = random_tensor({12, 8, 16}, 1, DType::f32);
  const Profile shared = profile_of_update(model, x);
  EXPECT_EQ(total(shared, &Profile::Entry::flops) * ranks.count,
            total(profile_of_update(model, x, {.distributed = false}), &Profile::Entry::flops));
  double bytes = 0;
  for (const NamedVariable& parameter : model.parameters())
    bytes += 4.0 * static_cast<double>(parameter.variable.shape().size());
  // A term is read and a sum written, and with NCCL the next bucket counts that as an input too.
  EXPECT_GE(total(shared, &Profile::Entry::bytes, "ranks"), 2 * bytes);
  EXPECT_LE(total(shared, &Profile::Entry::bytes, "ranks"), 3.2 * bytes);
}

RANKS_TEST(SendGradientsWhileTheBackwardPassRuns) {
  const Model model(input(64) | repeat(8, linear(64) | relu()), {.device = device});
  const std::vector<Profile::Entry> kernels =
      profile_of_update(model, random_tensor({12, 64}, 1, DType::f32)).kernels;
  const auto first_sum = std::ranges::find(kernels, "ranks", &Profile::Entry::layer);
  const auto is_product = [](const Profile::Entry& kernel) { return kernel.flops > 0; };
  EXPECT_GE(std::count_if(first_sum, kernels.end(), is_product), 8);
}

RANKS_TEST(UpdateWithTheFirstSumsBeforeWaitingForTheLast) {
  if (device.is_cuda()) GTEST_SKIP() << "a GPU runs independent kernels side by side";
  const Model model(input(2) | linear(2048) | relu() | linear(1024), {.device = device});
  const std::vector<Profile::Entry> kernels =
      profile_of_update(model, random_tensor({6, 2}, 1, DType::f32)).kernels;
  const auto large_update = std::ranges::find_if(kernels, [](const Profile::Entry& kernel) {
    return kernel.layer == "optimizer" && kernel.bytes > 2048 * 1024 * 4;
  });
  EXPECT_GT(std::ranges::count(large_update, kernels.end(), "ranks", &Profile::Entry::layer), 0);
}

RANKS_TEST(StartFromTheWeightsOfRankZero) {
  const auto trained = [&](std::uint64_t seed, const StepOptions& step) {
    Model model(input(3) | dropout(0.2) | linear(2),
                {.device = device, .precision = Precision::f64, .seed = seed});
    fit(model, Dataset(random_tensor({6, 3}, 1), random_tensor({6, 2}, 2)), mse(), Sgd{.rate = 0.1},
        {.shuffle = false, .progress = false, .step = step});
    return snapshot(model);
  };
  const Snapshot together = trained(ranks.own, {});
  EXPECT_TRUE(near(together, trained(0, {.distributed = false}), 1e-12));
}

RANKS_TEST(OneBadLabelStopsAllAndChangesNothing) {
  const Model model(input(3) | linear(2), {.device = device, .seed = 1});
  Optimizer optimizer(Sgd{.rate = 0.1}, model);
  Step step([&](Value x, Value labels) { optimizer.minimize(cross_entropy(model(x), labels)); });
  const Snapshot before = snapshot(model);
  const auto run = [&] {
    step(random_tensor({4, 3}, 1), list_of({0, 1, 0, 9}, DType::i32));
    device.synchronize();
  };
  EXPECT_TRUE(throws(run, {"label 9"}));
  EXPECT_TRUE(same(snapshot(model), before));
}

RANKS_TEST(DifferentStepsAreRefused) {
  if (ranks.count == 1) GTEST_SKIP() << "needs two ranks";
  const Model model(input(3) | linear(2), {.device = device});
  Step step([&](Value x) { return sum(model(x)); });
  EXPECT_TRUE(
      throws([&] { step(random_tensor({4 + ranks.own, 3}, 1)); }, {"rank 0", "other layers, shapes"}));
}

RANKS_TEST(StepsThatDifferOnlyInAnOptionAreRefused) {
  if (ranks.count == 1) GTEST_SKIP() << "needs two ranks";
  const bool is_first = ranks.own == 0;
  const auto is_refused = [&](const auto& layer) {
    const Model model(input(2, 8) | layer, {.device = device});
    Step step([&](Value x) { return sum(model(x)); });
    return throws([&] { step(random_tensor({4, 2, 8}, 1)); }, {"other layers, shapes or options"});
  };
  EXPECT_TRUE(is_refused(dropout(is_first ? 0.1 : 0.2)));
  EXPECT_TRUE(is_refused(conv1d(2, 3, {.padding = is_first ? 1 : 2, .dilation = is_first ? 1 : 2})));
  EXPECT_TRUE(is_refused([&](Scope&, Value x) { return topk(x, 2, -1, is_first).values; }));
}

RANKS_TEST(CarryOnWhenOnlyOneHasToCaptureAgain) {
  const Model model(input(1) | identity(), {.device = device});
  Step step([&](Value x) { return sum(model(x, x.shape()[0] > 1 ? Mode::train : Mode::eval)); });
  EXPECT_EQ(step(Tensor::full({6, 1}, 1)).item(), 6);
  // A plan of its own moves the last rank's arena.
  if (ranks.own == ranks.count - 1) step(Tensor::full({1, 1 << 20}, 1));
  EXPECT_EQ(step(Tensor::full({6, 1}, 2)).item(), 12);
}

RANKS_TEST(KeepTheirSharedPlansHoweverManyOneHasOfItsOwn) {
  const Model model(input(1) | identity(), {.device = device});
  int shared_traces = 0;
  Step step([&](Value x) {
    shared_traces += x.shape()[0] > 1 ? 1 : 0;
    return sum(model(x, x.shape()[0] > 1 ? Mode::train : Mode::eval));
  });
  step(Tensor::full({6, 1}, 1));
  for (int width = 1; width <= 130 && ranks.own == 0; ++width) step.describe({Tensor::full({1, width}, 1)});
  EXPECT_EQ(step(Tensor::full({6, 1}, 2)).item(), 12);
  EXPECT_EQ(shared_traces, 1);
}

RANKS_TEST(OnlyRankZeroWritesAndAnyMayPredictAlone) {
  const TemporaryFolder folder;
  const Model model(input(3) | linear(2), {.device = device, .seed = 1});
  for (int rank = 0; rank < ranks.count; ++rank) {
    if (rank == ranks.own) write_npy(folder / "alone.npy", model.predict(random_tensor({4, 3}, 1)));
    ranks.largest(0);
  }
  model.save(folder / "weights");
  EXPECT_EQ(std::filesystem::is_empty(folder.path()), ranks.own != 0);
}

RANKS_TEST(AllStopWhenOneIsInterrupted) {
  Model model(input(3) | linear(2), {.device = device, .seed = 1});
  bool wants_to = false;
  const FitCallback after_two{.on_epoch = [&](FitState& state) {
    wants_to = ranks.own == ranks.count - 1 && state.history.size() == 2;
  }};
  const Dataset data(random_tensor({6, 3}, 1), random_tensor({6, 2}, 2));
  EXPECT_EQ(
      fit(model, data, mse(), Sgd{},
          {.epochs = 9, .progress = false, .callbacks = {after_two}, .interrupted = [&] { return wants_to; }})
          .size(),
      2U);
}

}  // namespace
}  // namespace lamina::test::job_test
