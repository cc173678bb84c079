// Each op is held against its twin in tests/fixtures/generate_ops.py, and against finite differences.

#include "tests/fixtures/fixture.hpp"

namespace lamina::test::pytorch_ops_test {
namespace {

using Values = std::vector<Value>;
using Function = std::function<Value(const Values&)>;

std::vector<Tensor> arguments_of(const Fixture& fixture) {
  std::vector<Tensor> arguments;
  for (const auto& [number, tensor] : fixture.group("in")) arguments.push_back(tensor);
  return arguments;
}

void add(const std::string& name, const Function& function) {
  add_device_test("OpMatchesPyTorch", name, [=](Device device) {
    const Fixture fixture("ops", name);
    std::vector<Tensor> arguments = arguments_of(fixture);
    arguments.push_back(fixture["upstream"]);
    const auto pass = [&](const Values& in) {
      Values reals;
      for (const auto& [number, tensor] : fixture.group("gradient")) reals.push_back(in[std::stoi(number)]);
      const Value output = function({in.begin(), in.end() - 1});
      Values results = gradients(sum(output * in.back()), reals);
      results.push_back(output);
      return results;
    };
    for (const bool plain : {false, true}) {
      const Results results = Step(pass, {.device = device, .plain = plain})(arguments);
      std::size_t next = 0;
      for (const auto& [number, expected] : fixture.group("gradient"))
        EXPECT_TRUE(near(results[next++], expected)) << "gradient " << number;
      EXPECT_TRUE(near(results[next], fixture["output"]));
    }
    const GradientReport report = check_gradients(function, arguments_of(fixture), {.device = device});
    EXPECT_TRUE(report) << report;
  });
}

Value gradient_penalty(const Values& in) {
  const Value features = convolution(in[0], in[1], {.stride = 2, .padding = 1});
  const Value score = linear(reshape(tanh(where(features > 0, features, 0.2 * features)), {3, -1}), in[2]);
  const Value slope = gradient(sum(score), in[0]);
  return mean(score) + 10 * mean(square(sqrt(sum(square(slope), {1, 2, 3})) - 1));
}

bool add_ops() {
  for (const char* name : {"gather", "gather_many"})
    add(name, [](const Values& in) { return gather(in[0], 1, in[1]); });
  add("scatter", [](const Values& in) { return scatter(in[0], 1, in[1], in[2]); });
  add("scatter_number", [](const Values& in) { return scatter(in[0], -1, in[1], 2.5); });
  add("scatter_add", [](const Values& in) { return scatter_add(in[0], 0, in[1], in[2]); });
  add("topk", [](const Values& in) { return topk(in[0], 3, 1).values * topk(in[0], 3, 1, false).indices; });
  add("one_hot", [](const Values& in) { return in[0] * one_hot(in[1], 4); });
  add("rounding", [](const Values& in) {
    return in[0] * (floor(in[0]) + 3 * ceil(in[0]) + 9 * round(in[0]) + sign(in[0]));
  });
  add("clamp", [](const Values& in) { return clamp(in[0], in[1], 0.5); });
  add("statistics", [](const Values& in) {
    return var(in[0], {0, 2}) * logsumexp(in[0], {0, 2}) + select(argmin(in[0], 0), 1, 1);
  });
  add("stack", [](const Values& in) { return unsqueeze(stack({select(in[0], 1, -1), in[1]}, -1), 1); });
  add("attention_causal", [](const Values& in) { return attention(in[0], in[1], in[2], {.causal = true}); });
  for (const char* name : {"attention_padded", "attention_cross"})
    add(name, [](const Values& in) { return attention(in[0], in[1], in[2], {.mask = in[3]}); });
  add("gradient_penalty", gradient_penalty);
  add("attention_grouped", [](const Values& in) {
    return attention(in[0], in[1], in[2], {.lengths = in[3], .causal_from_end = true});
  });
  add("rotary", [](const Values& in) { return rotary_embedding(in[0], in[1], {.base = 100}); });
  add("rotary_interleaved",
      [](const Values& in) { return rotary_embedding(in[0], in[1], {.base = 100, .interleaved = true}); });
  add("split", [](const Values& in) {
    return split(in[0], 2, 1)[2] * split(in[0], {1, 4}, 1)[1] + slice(unbind(in[0], 0)[1], 0, 0, 4);
  });
  add("ctc", [](const Values& in) { return ctc_loss(log_softmax(in[0], 2), in[1], in[2], in[3]); });
  add("ctc_each", [](const Values& in) {
    return ctc_loss(log_softmax(in[0], 2), in[1], in[2], in[3],
                    {.blank = 2, .zero_infinity = true, .reduction = Reduction::none});
  });
  return true;
}

Value sampled(const Values& in) {
  Values all;
  for (const GridPadding padding : {GridPadding::zeros, GridPadding::border, GridPadding::reflection}) {
    for (int kind = 0; kind < 4; ++kind)
      all.push_back(
          grid_sample(in[0], in[1],
                      {kind % 2 == 1 ? Interpolation::nearest : Interpolation::linear, padding, kind >= 2}));
  }
  return stack(all, 0);
}

bool add_array_ops() {
  add("cumsum", [](const Values& in) { return cumsum(in[0], 1) * cumsum(in[0], -1); });
  add("prod", [](const Values& in) { return unsqueeze(prod(in[0], {1, 2}), 1) + prod(in[0], 1); });
  add("sort", [](const Values& in) { return sort(in[0]).values * sort(in[0], 0, true).indices; });
  add("flip_roll",
      [](const Values& in) { return flip(in[0], {0, -1}) * roll(in[0], 7, 1) + roll(in[0], -1, 2); });
  add("angles", [](const Values& in) { return atan2(in[0], in[1]) + tan(in[1] / 4); });
  add("remainder", [](const Values& in) { return in[0] % in[1] * (floor_divide(in[0], in[1]) + 0.5); });
  for (const char* name : {"grid_sample", "grid_sample_volume"}) add(name, sampled);
  add("normal",
      [](const Values& in) { return Normal{in[0], in[1]}.log_prob(in[2]) * Normal{in[0], in[1]}.entropy(); });
  add("categorical",
      [](const Values& in) { return Categorical{in[0]}.log_prob(in[1]) * Categorical{in[0]}.entropy(); });
  for (const char* name : {"dice", "dice_binary"})
    add(name, [](const Values& in) { return dice_loss(in[0], in[1], {.background = false, .smooth = 0.5}); });
  for (int number = 0;
       const char* equation : {"bij,bjk->bki", "ij, jA, kj", "...ik,...k->i...", "iji,k,jl->ik", "ii"})
    add("einsum_" + std::to_string(number++), [=](const Values& in) { return einsum(equation, in); });
  return true;
}

const bool ops_added = add_ops() && add_array_ops();

}  // namespace
}  // namespace lamina::test::pytorch_ops_test
