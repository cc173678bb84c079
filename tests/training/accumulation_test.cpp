#include <random>

#include "tests/support.hpp"

namespace lamina::test::accumulation_test {
namespace {

DEVICE_TEST(Accumulating, WeighsAShortBatchAndAppliesWhatIsLeft) {
  const Dataset data(Tensor::full({3, 1}, 1), tensor_of({3, 1}, {0, 0, 3}));
  for (const auto& [batch, calls] : {std::pair{3, 1}, {2, 2}, {1, 3}, {1, 4}, {2, 5}}) {
    Model model(input(1) | linear(1, {.bias = false}), {.device = device, .precision = Precision::f64});
    model.initialize("0", zeros());
    Optimizer sgd(Sgd{.rate = 0.1}, model, {.accumulate = calls});
    fit(model, data, mse(), sgd, {.batch = batch, .shuffle = false, .progress = false});
    EXPECT_NEAR(model.parameter("0.weight").item(), 0.2, 1e-12) << batch << " x " << calls;
  }
}

DEVICE_TEST(Accumulating, GivesTheFullBatchsUpdate) {
  const std::vector<Loss> losses{
      cross_entropy(), cross_entropy({.ignore_index = 0}), cross_entropy({.weight = {1, 0.1, 5}}),
      cross_entropy({.reduction = Reduction::sum}),
      [](Value scores, Value labels) { return mean(square(select(scores, 1, 0) - labels)); }};
  std::mt19937 random(1);
  for (const Loss& loss : losses) {
    const Dataset data(random_tensor({11, 2}, random()),
                       list_of({0, 0, 0, 0, 1, 2, 0, 1, 1, 0, 2}, DType::i32));
    const auto trained = [&](int batch) {
      Model model(input(2) | linear(3), {.device = device, .precision = Precision::f64, .seed = 1});
      Optimizer sgd(Sgd{.rate = 0.5, .momentum = 0.9, .weight_decay = 0.1}, model,
                    {.clip_norm = 0.6, .accumulate = (10 + batch) / batch});
      fit(model, data, loss, sgd, {.epochs = 2, .batch = batch, .shuffle = false, .progress = false});
      return snapshot(model);
    };
    EXPECT_TRUE(near(trained(static_cast<int>(2 + random() % 3)), trained(11), 1e-10));
  }
}

}  // namespace
}  // namespace lamina::test::accumulation_test
