// What plans cost in launches, bytes and memory. These count, and time nothing.

#include <random>
#include <regex>

#include "framework/plan/precedence.hpp"
#include "tests/plan/figures.hpp"
#include "tests/plan/threads.hpp"

namespace lamina::test::costs_test {
namespace {

using Values = std::vector<Value>;

// The kernels' blocks follow the width of the vectors, hence the slack.
const bool added = [] {
  const std::vector<Budget> budgets{
      {"mlp", 14, 9.45, 0.73},       {"lenet", 23, 25.51, 5.13},      {"mnist-cnn", 18, 246.4, 45.8},
      {"resnet20", 192, 1531, 204},  {"resnet9", 92, 9025, 1263},     {"resnet18", 193, 8767, 1193},
      {"odd-cnn", 40, 157.8, 28.2},  {"vgg", 36, 1605, 273},          {"wide-mlp", 20, 450, 46.2},
      {"mobilenet", 258, 3024, 427}, {"transformer", 115, 2056, 291}, {"wide-transformer", 167, 18189, 2549}};
  for (const Budget& budget : budgets) {
    add_test("CpuBudget", budget.workload, [=] {
      const Threads two(2);
      expect_within(budget, 0.08, Precision::f32, detail::backend(Device::cpu()).target());
    });
  }
  return true;
}();

template <class Function>
PlanFigures figures_on(Device device, const Function& function, const std::vector<Tensor>& arguments = {}) {
  return figures_of(Step(function, {.device = device}).describe(arguments));
}

TEST(Describe, NamesEachKernelWithItsLayerAndWhatItFused) {
  const Model model(input(64) | named("hidden", linear(32)) | relu(), {.device = Device::cpu()});
  const Variable calls(0.0);
  Step step([&](Value x) { return calls.assign(calls + 1), model(x); });
  const std::string text = step.describe({Tensor::full({8, 64}, 1)});
  // The input, the weight, the bias and the output, in floats.
  const std::string bytes = std::to_string(4 * (8 * 64 + 32 * 64 + 32 + 8 * 32));
  EXPECT_TRUE(std::regex_search(text, std::regex("hidden +forward +" + bytes + "  gemm forward: add relu\n")))
      << text;
  EXPECT_EQ(figures_of(text).launches, 2);
  EXPECT_EQ(calls.item(), 0);
}

Value restacked(Value x, bool with_views) {
  Values parts;
  for (std::int64_t at = x.shape()[1] - 1; at >= 0; --at)
    parts.push_back(with_views ? select(transpose(x, 0, 1), 0, at) : select(x, 1, at));
  return stack(parts, 1);
}

DEVICE_TEST(PlanCosts, SlicesAndConcatenationsCostWhatTheyMove) {
  const Tensor x = random_tensor({4, 500, 16}, 1, DType::f32);
  const long long bytes = 4 * x.shape().size();
  for (const bool with_views : {false, true}) {
    const auto forward = [=](Value v) { return restacked(v, with_views); };
    const auto backward = [=](Value v) { return gradient(sum(square(restacked(v, with_views))), v); };
    EXPECT_EQ(figures_on(device, forward, {x}).bytes, 2 * bytes);
    EXPECT_LE(figures_on(device, backward, {x}).bytes, 6 * bytes);
    EXPECT_LE(figures_on(device, backward, {x}).launches, 8);
    EXPECT_TRUE(same(run_once(device, [&](Value v) { return forward(forward(v)); }, x), x));
    EXPECT_TRUE(same(run_once(device, [&](Value v) { return backward(v) / 2; }, x), x));
  }
}

DEVICE_TEST(PlanCosts, TheGradientsOfOverlappingSlicesAddUp) {
  const auto function = [](Value x) {
    Values windows;
    for (int at = 0; at < 298; ++at) windows.push_back(slice(x, 0, at, at + 3));
    return gradient(sum(cat(windows, 0)), x);
  };
  std::vector<double> covers(300, 3);
  covers[0] = covers[299] = 1;
  covers[1] = covers[298] = 2;
  EXPECT_TRUE(same(run_once(device, function, list_of(covers)), list_of(covers)));
  EXPECT_LE(figures_on(device, function, {list_of(covers)}).bytes, 8 * 300 * 8);
}

DEVICE_TEST(PlanCosts, ScattersIntoAVariableCostTheirRows) {
  const Variable buffer(Tensor::full({4, 10'000, 8}, 0));
  const auto write = [&](Value row, Value values) {
    const Value rows = broadcast_to(reshape(row, {1, 1, 1}), values.shape());
    buffer.assign(scatter(buffer, 1, rows, values));
    buffer.assign(scatter_add(buffer, 1, rows, values));
    return index_select(buffer, 1, row);
  };
  const Tensor values = random_integers({4, 1, 8}, 1, 9, 1, DType::f32);
  const PlanFigures figures = figures_on(device, write, {list_of({7}, DType::i32), values});
  EXPECT_LT(figures.bytes, 4096);
  EXPECT_LT(figures.arena, 8192);
}

DEVICE_TEST(PlanCosts, ABatchedMatmulCopiesNothingAndFuses) {
  const Tensor packed = random_tensor({2, 40, 3, 4, 16}, 1, DType::f32);
  const auto attend = [](Value all) {
    const auto heads = [&](int which) { return transpose(select(all, 2, which), 1, 2); };
    const Value scores = relu(matmul(heads(0), transpose(heads(1), 2, 3)) * 0.25);
    return reshape(transpose(matmul(scores, heads(2)), 1, 2), {2, 40, 64});
  };
  EXPECT_EQ(figures_on(device, attend, {packed}).launches, 2);
}

DEVICE_TEST(PlanCosts, BranchesAreFinishedOneAfterAnother) {
  const auto arena = [&](int branches) {
    const auto function = [=](Value x, Value w) {
      Value total = 0;
      for (int i = 0; i < branches; ++i)
        total = total + sum(amax(linear(linear(x, w + i), transpose(w, 0, 1)), 1));
      return total;
    };
    return figures_on(device, function,
                      {Tensor::empty({8192, 8}, DType::f32), Tensor::empty({512, 8}, DType::f32)})
        .arena;
  };
  EXPECT_LT(arena(64), 2 * arena(8));
}

TEST(PlanCosts, GrowInProportionToTheLayers) {
  const auto figures = [](int blocks) {
    const Model model(input(16) | repeat(blocks, residual(layer_norm() | linear(16) | relu())),
                      {.device = Device::cpu()});
    return figures_of(
        describe(make_plan(training_graph(model, Sgd{}, 32), detail::backend(Device::cpu()).target(), {})));
  };
  const PlanFigures small = figures(20);
  const PlanFigures large = figures(200);
  EXPECT_LE(large.launches, 10 * small.launches);
  EXPECT_LE(large.bytes, 11 * small.bytes);
  EXPECT_LE(large.arena, 11 * small.arena);
}

DEVICE_TEST(Arena, ServesEveryShapeOfAStep) {
  // A GPU pads the odd channels with zeros, which another plan must not leave dirty.
  const Model model(input(3, 6, 6) | conv2d(5, 1) | relu() | conv2d(3, 3),
                    {.device = device, .precision = Precision::bf16});
  const auto predict = [&](Step& step, int batch) {
    return Tensor(step(random_tensor({batch, 3, 6, 6}, 1))).to(Device::cpu());
  };
  const auto function = [&](Value x) { return model(x); };
  const std::size_t before = device.memory().current;
  Step shared(function);
  for (const int batch : {2, 50, 7, 2, 50}) {
    Step own(function);
    EXPECT_TRUE(same(predict(shared, batch), predict(own, batch)));
  }
  const std::size_t held = device.memory().current - before;
  EXPECT_EQ(held, figures_of(shared.describe({random_tensor({50, 3, 6, 6}, 1)})).arena);
}

TEST(Precedence, AgreesWithTheTransitiveClosure) {
  constexpr int count = 60;
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    detail::Precedence order;
    std::vector follows(count, std::vector<bool>(count));
    for (int node = 0; node < count; ++node) follows[order.add()][node] = true;
    for (int edge = 0; edge < 150; ++edge) {
      const int before = static_cast<int>(random() % count);
      const int after = static_cast<int>(random() % count);
      ASSERT_EQ(order.may_follow(before, after), follows[before][after]);
      ASSERT_EQ(order.surely_follows(before, after), follows[before][after]);
      if (follows[before][after]) continue;
      order.require(before, after);
      for (std::vector<bool>& ancestors : follows) {
        for (int node = 0; node < count && ancestors[after]; ++node)
          ancestors[node] = ancestors[node] || follows[before][node];
      }
    }
  }
}

TEST(Composites, KeepTheirNamesInTheTrace) {
  const auto attend = [](Scope&, Value x) { return attention(x, x, x); };
  const Model model(input(4, 8, 8) | batch_norm() | group_norm(2) | max_pool2d(2) | avg_pool2d(2) |
                        layer_norm() | rms_norm() | attend | softmax(0),
                    {.device = Device::cpu()});
  detail::Trace trace;
  const Value y = model(full({2, 4, 8, 8}, 1), Mode::eval);
  // From the output back, by the first operands alone.
  std::vector<std::size_t> names;
  for (const detail::Node* node = &detail::node_of(y); !node->inputs.empty();
       node = &trace.graph()[node->inputs[0]]) {
    if (node->op == detail::Op::composite) names.push_back(node->as<detail::Composite>().name.index());
  }
  const auto index = [](const detail::Composite::Name& name) { return name.index(); };
  const std::size_t norm = index(detail::Normalization{});
  const std::size_t pool = index(detail::Pooling{});
  EXPECT_EQ(names, (std::vector{index(detail::SoftmaxOverAxis{}), index(detail::Attention{}), norm, norm,
                                pool, pool, norm, norm}));
}

}  // namespace
}  // namespace lamina::test::costs_test
