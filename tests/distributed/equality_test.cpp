// Any number of ranks must give what one process gives for the same batches.

#include <fmt/format.h>

#include <atomic>

#include "tests/distributed/job.hpp"

namespace lamina::test::equality_test {
namespace {

constexpr double rounding = 1e-10;

ModelOptions in_double(Device device) { return {.device = device, .precision = Precision::f64, .seed = 1}; }

/// `run` takes the options of its steps, and gives what is to be compared.
void expect_equal_to_one_process(const std::function<Snapshot(const StepOptions&)>& run,
                                 double tolerance = rounding) {
  const Snapshot together = run({});
  EXPECT_TRUE(near(together, run({.distributed = false}), tolerance));
}

Snapshot fitted(Model model, const Dataset& data, const Loss& loss, FitOptions options,
                const OptimizerOptions& extras = {}) {
  options.progress = false;
  Optimizer optimizer(Sgd{.rate = 0.05, .momentum = 0.9, .weight_decay = 0.01}, model, extras);
  std::vector<double> figures;
  for (const Epoch& epoch : fit(model, data, loss, optimizer, options)) {
    for (const Metrics& metrics : {epoch.train, epoch.validation.value_or(epoch.train)})
      figures.insert(figures.end(), {metrics.loss, metrics.accuracy, metrics.mae});
  }
  Snapshot found = snapshot(model);
  found["metrics"] = list_of(figures);
  return found;
}

/// Counts the samples that this process reads.
struct CountedSource : Source {
  explicit CountedSource(Dataset data) : data(std::move(data)) {}
  std::int64_t size() const override { return data.size(); }
  std::vector<Tensor> sample(std::int64_t index) const override {
    ++reads;
    std::vector<Tensor> fields = data.read(index, 1);
    for (Tensor& field : fields) field = field.reshape(field.shape().erased(0));
    return fields;
  }

  Dataset data;
  mutable std::atomic<int> reads = 0;
};

Dataset pictures(std::int64_t count) {
  return Dataset(random_tensor({count, 2, 6, 6}, 1), random_integers({count}, 0, 2, 2));
}

RANKS_TEST(EachSumsItsOwnPartOfAnEmbeddingsGradient) {
  const Model model(input<int>(50) | embedding(1000, 8), in_double(device));
  const auto scattered_bytes = [&](bool distributed) {
    Step step([&](Value x) { return gradient(sum(square(model(x))), model.parameter("0.weight")); },
              {.distributed = distributed});
    const std::string plan = step.describe({random_integers({6, 50}, 0, 999, 1)});
    const std::size_t end = plan.find("  scatter");
    return std::stoi(plan.substr(plan.rfind(' ', end - 1)));
  };
  EXPECT_EQ(scattered_bytes(true), scattered_bytes(false) / 6 * ranks.shard_of(6).count);
}

RANKS_TEST(FitWithDropoutAugmentationAndShortBatches) {
  const auto network = input(2, 6, 6) | conv2d(4, 3, {.padding = 1, .bias = false}) | batch_norm() | relu() |
                       max_pool2d(2) | dropout(0.3) | flatten() | linear(5, {.bias = false}) | batch_norm() |
                       linear(3);
  // The last batch has 7 samples, then 2 and 1, which leave ranks empty.
  for (const std::int64_t count : {23, 18, 17}) {
    for (const Dataset& data : {pictures(count), Dataset(std::make_shared<CountedSource>(pictures(count)))}) {
      SCOPED_TRACE(count);
      expect_equal_to_one_process(
          [&](const StepOptions& step) {
            return fitted(Model(network, in_double(device)), data, cross_entropy(),
                          {.epochs = 2,
                           .batch = 8,
                           .validation = data,
                           .augment = {random_crop(1), random_flip(), cutout(2)},
                           .step = step});
          },
          1e-8);
    }
  }
}

RANKS_TEST(LossesThatAreNoPlainMean) {
  const auto network = input(2, 6, 6) | flatten() | linear(3);
  const Loss own = [](Value logits, Value labels) {
    return sum(square(logits - one_hot(labels, 3))) / logits.shape()[0] + amax(logits, {0, 1}) +
           sum(square(mean(logits, 0)));
  };
  for (const Loss& loss : {cross_entropy({.weight = {1, 5, 0.5}, .ignore_index = 2}),
                           cross_entropy({.reduction = Reduction::sum}), own}) {
    for (const bool plain : {false, true}) {
      expect_equal_to_one_process([&](StepOptions step) {
        step.plain = plain;
        return fitted(Model(network, in_double(device)), pictures(22), loss, {.batch = 5, .step = step},
                      {.clip_norm = 0.5, .accumulate = 2});
      });
    }
  }
}

RANKS_TEST(Sequences) {
  const Dataset data(random_integers({12, 16}, 0, 19, 1), random_integers({12, 16}, 0, 19, 2));
  const auto network = input<int>(16) | embedding(20, 16) |
                       transformer_block(2, {.hidden = 8, .dropout = 0.5, .causal = true}) | gru(4) |
                       linear(20);
  expect_equal_to_one_process([&](const StepOptions& step) {
    return fitted(Model(network, in_double(device)), data, cross_entropy({.axis = -1}),
                  {.batch = 5, .step = step});
  });
}

// On a GPU this is the fused kernel, which draws dropout's numbers by itself.
RANKS_TEST(AttentionInBf16) {
  expect_equal_to_one_process(
      [&](const StepOptions& options) {
        const Model model(input(16, 16) | multi_head_attention(2, {.dropout = 0.5}),
                          {.device = device, .precision = Precision::bf16, .seed = 1});
        const auto both_passes = [&](Value x) {
          const Value y = model(x);
          return std::array{y, gradient(sum(y * x), x),
                            gradient(sum(y * x), model.parameter("0.in_proj_weight"))};
        };
        const Results found = Step(both_passes, options)(random_tensor({5, 16, 16}, 1));
        return Snapshot{{"output", found[0]}, {"by input", found[1]}, {"by weight", found[2]}};
      },
      tolerance_of(Precision::bf16));
}

RANKS_TEST(HandWrittenStepsThatMixSamples) {
  expect_equal_to_one_process([&](const StepOptions& options) {
    const Model maker(input(3) | linear(4) | tanh(), in_double(device));
    const Model critic(input(4) | linear(6) | tanh() | linear(1), in_double(device));
    Optimizer for_maker(Sgd{.rate = 0.1}, maker);
    Optimizer for_critic(Sgd{.rate = 0.1}, critic);
    const Random random(7);
    const auto contest = [&](Value real) {
      const std::int64_t count = real.shape()[0];
      const Value fake = maker(random.normal({count, 3}));
      const Value scores = critic(cat({real, detach(fake)}, 0));
      const Value between = (real + index_select(detach(fake), 0, random.integers({count}, 0, count))) / 2;
      const Value penalty = mean(square(gradient(sum(critic(between)), between)));
      for_critic.minimize(mean(slice(scores, 0, count, 2 * count) - slice(scores, 0, 0, count)) + penalty);
      const Value contrast = cross_entropy(matmul(fake, transpose(fake, 0, 1)), arange(count));
      for_maker.minimize(contrast - mean(topk(critic(fake), 2, 0).values));
      return std::array{fake, penalty};
    };
    Step step(contest, options);
    Snapshot found;
    for (const std::int64_t count : {6, 7, 2}) {
      const Results results = step(random_tensor({count, 4}, count));
      found["fake" + std::to_string(count)] = results[0];
      found["penalty" + std::to_string(count)] = results[1];
    }
    found["maker"] = maker.parameter("0.weight").tensor();
    found["critic"] = critic.parameter("0.weight").tensor();
    return found;
  });
}

// The CPU sums in the memory that its kernels wrote the terms to.
RANKS_TEST(SumsLeaveTheirTermsAsTheyWere) {
  expect_equal_to_one_process([&](const StepOptions& options) {
    const Model model(input(600) | identity(), in_double(device));
    Step step(
        [&](Value batch) {
          // With one sample for each rank, a term is the sample itself.
          const Value x = model(batch);
          return std::array{sum(x, 0), sum(x, 0), x * sum(x, 0), sum(x * sum(x, 0), 0)};
        },
        options);
    Snapshot found;
    for (int run = 0; run < 2; ++run) {
      const Results results = step(random_tensor({ranks.count, 600}, run));
      for (std::size_t i = 0; i < results.size(); ++i)
        found[fmt::format("{} of run {}", i, run)] = results[i];
    }
    return found;
  });
}

RANKS_TEST(BatchNormIsPerRankByDefault) {
  constexpr std::int64_t count = 7;
  const Tensor images = random_tensor({count, 2, 3}, 1);
  const Model shared(input(2, 3) | batch_norm({.momentum = 1}), in_double(device));
  const auto with_gradients = [](const Model& model, Value x, Value y) {
    const Value loss = sum(sin(y) * x);
    return std::array{y, gradient(loss, x), gradient(loss, model.parameter("0.weight"))};
  };
  ranks.sync_batch_norm = DistributeOptions{}.sync_batch_norm;
  const Results found = Step([&](Value x) { return with_gradients(shared, x, shared(x)); })(images);
  ranks.sync_batch_norm = true;

  const Model alone(input(2, 3) | batch_norm({.momentum = 1}), in_double(device));
  const Variable variance(Tensor::full({2}, 0, DType::f64));
  const auto share_by_share = [&](Value x) {
    std::vector<Value> parts;
    for (std::int64_t rank = 0, first = 0; rank < ranks.count; ++rank) {
      const std::int64_t own = (count - first + ranks.count - rank - 1) / (ranks.count - rank);
      parts.push_back(alone(slice(x, 0, first, first + own)));
      variance.assign(variance + Value(alone.parameter("0.running_var")) * own / count);
      first += own;
    }
    const std::array<Value, 3> all = with_gradients(alone, x, cat(parts, 0));
    return std::array{all[0], all[1], all[2], mean(x, {0, 2})};
  };
  const Results expected = Step(share_by_share, {.distributed = false})(images);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(near(found[i], expected[i], rounding)) << "result " << i;
  EXPECT_TRUE(near(shared.parameter("0.running_mean").tensor(), expected[3], rounding));
  EXPECT_TRUE(near(shared.parameter("0.running_var").tensor(), variance.tensor(), rounding));
}

RANKS_TEST(EvaluationCountsEverySampleOnce) {
  const Model model(input(1) | identity(), in_double(device));
  std::vector<double> powers(11);
  for (std::size_t i = 0; i < powers.size(); ++i) powers[i] = 1 << i;
  const Dataset data(tensor_of({11, 1}, powers), Tensor::full({11, 1}, 0, DType::f64));
  for (const std::int64_t batch : {1, 3, 5, 11})
    EXPECT_NEAR(evaluate(model, data, l1_loss(), {.batch = batch}).mae * 11, 2047, 1e-9) << "batch " << batch;
}

RANKS_TEST(EachReadsOnlyItsShareOfASource) {
  const auto source = std::make_shared<CountedSource>(pictures(600));
  evaluate(Model(input(2, 6, 6) | flatten() | linear(3), in_double(device)), Dataset(source), cross_entropy(),
           {.batch = 12});
  constexpr int read_ahead = 1 + 5 * 12;
  EXPECT_GE(source->reads, 600 / ranks.count);
  EXPECT_LE(source->reads, 600 / ranks.count + read_ahead);
}

}  // namespace
}  // namespace lamina::test::equality_test
