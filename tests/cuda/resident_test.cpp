// Scans that run as one kernel.

#include "cuda/engines/engines.hpp"
#include "cuda/runtime/compiler.hpp"
#include "tests/cuda/plans.hpp"

namespace lamina::test::resident_test {
namespace {

using Values = std::vector<Value>;

/// How many of a training step's scans are resident. Those must compile.
template <class Layer>
int resident_scans(const Layer& layer, std::int64_t batch, const detail::cuda::Hardware& hardware = hopper) {
  const Model model(input(6, 32) | layer | flatten() | linear(3),
                    {.device = Device::cpu(), .precision = Precision::bf16});
  int count = 0;
  const detail::Plan plan = training_plan(model, Sgd{}, batch, hardware);
  for (const detail::Launch& launch : plan.launches) {
    const std::optional<detail::Call>& call = launch.tasks[0].call;
    const auto job = call && call->config->scan ? detail::cuda::resident_job(*call, hardware) : std::nullopt;
    count += job && detail::cuda::compile(job->source, hardware.architecture).starts_with("\177ELF") ? 1 : 0;
  }
  return count;
}

/// A cell whose samples take each other's state if it `mixes`.
auto own_cell(bool mixes) {
  return [=](Scope& self, Value x) {
    const auto turn = [&](const Values& state, const Values& step) {
      const Value seen = mixes ? pad(state[0], 0, 1, -1) : state[0];
      const Value next = tanh(step[0] + self.apply("hidden", linear(32), state[0])) + seen / 2;
      return Turn{{next}, {next}};
    };
    return scan(turn, {full({x.shape()[0], 32}, 0)}, {x}, {.axis = 1}).outputs[0];
  };
}

TEST(Kernels, ResidentScansCompileForSmallCellsThatKeepSamplesApart) {
  EXPECT_EQ(resident_scans(lstm(256), 64), 2);
  EXPECT_EQ(resident_scans(gru(256), 64), 2);
  EXPECT_EQ(resident_scans(own_cell(false), 20), 2);
  EXPECT_EQ(resident_scans(own_cell(true), 20), 0);
  EXPECT_EQ(resident_scans(lstm(1024), 64), 0);
  EXPECT_EQ(resident_scans(lstm(256), 64, ampere), 0);
}

DEVICE_TEST(ResidentScan, EqualsItsLaunches) {
  if (!device.is_cuda()) GTEST_SKIP() << "the CPU has one way";
  const auto expect_same = [&](const auto& layer, std::int64_t batch, Precision precision = Precision::bf16) {
    const auto results_with = [&](ConvEngine engine) {
      const Model model(input(6, 32) | layer, {.device = device, .precision = precision, .seed = 1});
      const auto all = [&](Value x) {
        Values sources{x};
        for (const NamedVariable& parameter : model.parameters()) sources.emplace_back(parameter.variable);
        const Value y = model(x);
        Values found = gradients(sum(sin(y + reshape(arange(y.shape().size()), y.shape()))), sources);
        found.push_back(y);
        return found;
      };
      return Step(all, {.engine = engine})(random_tensor({batch, 6, 32}, 1));
    };
    const Results expected = results_with(ConvEngine::im2col), found = results_with(ConvEngine::automatic);
    for (std::size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(near(found[i], expected[i], tolerance_of(precision))) << batch << ' ' << i;
  };
  expect_same(lstm(256), 64);
  expect_same(lstm(64), 16, Precision::f16);
  expect_same(gru(96, {.bidirectional = true}), 11);
  expect_same(
      [](Scope& self, Value x) { return lstm(64)(self, x, 0, 0, minimum(arange(x.shape()[0]), 6))[0]; }, 16);
  expect_same(own_cell(false), 20);
  expect_same(own_cell(true), 5);
}

}  // namespace
}  // namespace lamina::test::resident_test
