// The key-value cache, against a model that is given the whole sequence, and sampling.

#include "tests/support.hpp"

namespace lamina::test::generation_test {
namespace {

using Values = std::vector<Value>;

/// Two query heads share a key head.
constexpr auto own_block = [](Scope& self, Value x) {
  const Values parts =
      split(reshape(self.apply("qkv", linear(32), x), {x.shape()[0], -1, 4, 8}), {2, 1, 1}, 2);
  const auto turned = [&](Value part) { return rotary_embedding(part, token_positions(x)); };
  return x + reshape(causal_attention(self, turned(parts[0]), turned(parts[1]), parts[2]), x.shape());
};

Model language_model(Device device, Precision precision = Precision::f64) {
  return Model(input<int>(9) | embedding(11, 16) | positional_embedding(9) |
                   transformer_block(2, {.hidden = 8, .causal = true}) | own_block | linear(11),
               {.device = device, .precision = precision, .seed = 1});
}

DEVICE_TEST(KeyValueCache, GivesWhatTheWholeSequenceGives) {
  for (const Precision precision : {Precision::f64, Precision::bf16, Precision::f16}) {
    const Model model = language_model(device, precision);
    const KeyValueCache cache(2, 12);
    Step step([&](Value tokens) {
      const Value prompt = cache.extend(model, slice(tokens, 1, 0, 4));
      const auto turn = [&](const Values&, const Values& token) {
        return Turn{{}, {squeeze(cache.extend(model, unsqueeze(token[0], 1)), 1)}};
      };
      const Value singly = scan(turn, {}, {slice(tokens, 1, 4, 7)}, {.axis = 1}).outputs[0];
      return cat({prompt, singly, cache.extend(model, slice(tokens, 1, 7, 9))}, 1);
    });
    for (const int seed : {1, 2}) {
      const Tensor tokens = random_integers({2, 9}, 0, 10, seed);
      cache.lengths().set(0);
      EXPECT_TRUE(near(step(tokens), model.predict(tokens), tolerance_of(precision)));
    }
  }
}

DEVICE_TEST(KeyValueCache, TakesPaddedPromptsAndRefusesTooMany) {
  const Model model = language_model(device);
  const KeyValueCache cache(2, 4);
  Step step([&](Value tokens, Value counts) { return select(cache.extend(model, tokens, counts), 1, 0); });
  step(tensor_of({2, 3}, {1, 2, 3, 4, 9, 9}, DType::i32), list_of({3, 1}, DType::i32));
  const auto extend = [&] {
    return step(tensor_of({2, 1}, {5, 6}, DType::i32), list_of({1, 1}, DType::i32))[0].to(Device::cpu());
  };
  const Tensor next = extend();
  EXPECT_TRUE(near(next.rows(0, 1),
                   model.predict(tensor_of({1, 4}, {1, 2, 3, 5}, DType::i32)).reshape({4, 11}).rows(3, 1)));
  EXPECT_TRUE(near(next.rows(1, 1),
                   model.predict(tensor_of({1, 2}, {4, 6}, DType::i32)).reshape({2, 11}).rows(1, 1)));
  EXPECT_TRUE(throws([&] { extend(), device.synchronize(); }, {"no room"}));
  EXPECT_TRUE(same(cache.lengths().tensor(), list_of({4, 2})));
}

TEST(KeyValueCache, RefusesLayersThatNeedTheWholeSequence) {
  const auto refuses = [](const auto& layer, const std::string& cause) {
    const Model model(input(3, 4) | layer, {.device = Device::cpu()});
    return throws(
        [&] {
          Step([&](Value x) { return KeyValueCache(1, 5).extend(model, x); })(random_tensor({1, 3, 4}, 1));
        },
        {cause});
  };
  EXPECT_TRUE(refuses(multi_head_attention(2), "must be causal"));
  EXPECT_TRUE(refuses(gru(2), "its state"));
  EXPECT_TRUE(refuses(linear(2), "no causal attention"));
}

DEVICE_TEST(Sampling, KeepsTheLikeliestInProportion) {
  const auto shares = [&](const SamplingOptions& options) {
    const Random random(1);
    return run_once(
        device,
        [&](Value p) {
          return mean(one_hot(random.categorical(broadcast_to(log(p), {40'000, 4}), options), 4) * 1.0, 0);
        },
        list_of({0.1, 0.4, 0.2, 0.3}))[0];
  };
  // Four standard deviations are 0.01.
  EXPECT_TRUE(near(shares({.temperature = 0.5}), list_of({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}), 0.025));
  EXPECT_TRUE(near(shares({.top_k = 2}), list_of({0, 4 / 7.0, 0, 3 / 7.0}), 0.025));
  EXPECT_TRUE(near(shares({.top_p = 0.75}), list_of({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}), 0.025));
  EXPECT_TRUE(near(shares({.top_k = 3, .top_p = 0.75}), list_of({0, 4 / 7.0, 0, 3 / 7.0}), 0.025));
  EXPECT_TRUE(same(shares({.temperature = 0}), list_of({0, 1, 0, 0})));
  EXPECT_TRUE(throws([&] { shares({.top_p = 0}); }, {"top_p"}));
}

}  // namespace
}  // namespace lamina::test::generation_test
