#include <cmath>

#include "tests/fixtures/fixture.hpp"
#include "tests/support.hpp"

namespace lamina::test::optimizer_test {
namespace {

constexpr int steps = 6;

constexpr auto two_layers(int inputs, int hidden, int outputs) {
  return input(inputs) | linear(hidden) | sigmoid() | linear(outputs);
}

/// Registers `body` for each device in double and in float.
bool add(const std::string& name, const std::function<void(const ModelOptions&)>& body) {
  for (const Precision precision : {Precision::f64, Precision::f32}) {
    add_device_test("OptimizerMatchesPyTorch", name + "_" + to_string(precision),
                    [=](Device device) { body({.device = device, .precision = precision}); });
  }
  return true;
}

void add_rule(const std::string& name, const UpdateRule& rule) {
  add(name, [=](const ModelOptions& options) {
    const Fixture fixture("training", name);
    Model model(two_layers(4, 5, 3), options);
    fixture.load(model, "before");
    Optimizer optimizer(rule, model);
    Step step([&](Value x, Value target) {
      const Value loss = mse(model(x), target);
      optimizer.minimize(loss);
      return loss;
    });
    std::vector<double> losses(steps);
    for (int i = 0; i < steps; ++i) {
      losses[i] = step(fixture["input"].rows(2 * i, 2), fixture["target"].rows(2 * i, 2)).item();
    }
    EXPECT_TRUE(near(list_of(losses), fixture["losses"], tolerance_of(options.precision)));
    EXPECT_TRUE(near(snapshot(model), fixture.group("after"), tolerance_of(options.precision)));
  });
}

Snapshot state_of(const Optimizer& optimizer) {
  Snapshot copies;
  for (const auto& [name, variable] : optimizer.state()) copies.emplace(name, variable.tensor().clone());
  return copies;
}

/// A case of tests/fixtures/generate_training.py, which goes through `fit`.
void add_fitted(const std::string& name, const UpdateRule& rule, const OptimizerOptions& settings = {},
                const std::string& variant = "") {
  add(name + variant, [=](const ModelOptions& options) {
    const Fixture start("optimizers", "start");
    const Fixture fixture("optimizers", name);
    Model model(two_layers(4, 5, 3), options);
    start.load(model, "before");
    Optimizer optimizer(rule, model, settings);
    fit(model, Dataset(start["input"], start["target"]), mse(), optimizer,
        {.batch = 2, .shuffle = false, .progress = false});
    const double tolerance = tolerance_of(options.precision);
    if (settings.average_decay)
      optimizer.with_average(
          [&] { EXPECT_TRUE(near(snapshot(model), fixture.group("average"), tolerance)); });
    EXPECT_TRUE(near(snapshot(model), fixture.group("after"), tolerance));
    for (const auto& [key, expected] : fixture.group("state"))
      EXPECT_TRUE(near(state_of(optimizer).at(key), expected, tolerance)) << key;
  });
}

void add_fitted_rules() {
  add_fitted("sgd_dampening", Sgd{.rate = 0.1, .momentum = 0.9, .dampening = 0.3});
  add_fitted("amsgrad", Adam{.rate = 0.05, .beta2 = 0.5, .amsgrad = true});
  add_fitted("adamw_defaults", AdamW{});
  add_fitted(
      "adamw",
      AdamW{.rate = 0.05, .beta1 = 0.8, .beta2 = 0.6, .epsilon = 1e-3, .weight_decay = 0.3, .amsgrad = true});
  add_fitted("rmsprop_defaults", RmsProp{});
  add_fitted("rmsprop",
             RmsProp{.alpha = 0.9, .epsilon = 1e-3, .weight_decay = 0.1, .momentum = 0.5, .centered = true});
  add_fitted("adagrad_defaults", Adagrad{});
  add_fitted(
      "adagrad",
      Adagrad{
          .rate = 0.1, .rate_decay = 0.2, .weight_decay = 0.1, .initial_accumulator = 0.5, .epsilon = 1e-3});

  const auto is_bias = [](const std::string& path, const Variable&) { return path.ends_with("bias"); };
  const std::vector<ParameterGroup> groups{{.where = is_bias, .weight_decay = 0},
                                           {.prefix = "2", .rate = 0.01}};
  const AdamW scheduled{.rate = 0.05, .weight_decay = 0.3, .schedule = step_decay(2, 0.5)};
  add_fitted("groups", scheduled, {.groups = groups});
  add_fitted("two_rules", Sgd{.rate = 0.1, .momentum = 0.9},
             {.groups = {{.prefix = "2", .rule = Adagrad{}}}});
  add_fitted("clipped", Sgd{.rate = 0.1, .weight_decay = 0.1}, {.clip_norm = 1});
  add_fitted("averaged", Sgd{.rate = 0.1}, {.average_decay = 0.75});
  add_fitted("all_options", scheduled,
             {.groups = groups, .clip_norm = 0.75, .accumulate = 2, .average_decay = 0.75});

  const auto adam_in_ops = [](ParameterUpdate& update) {
    const Value first = update.state[0] = 0.9 * update.state[0] + 0.1 * update.gradient;
    const Value second = update.state[1] = 0.999 * update.state[1] + 0.001 * square(update.gradient);
    const auto corrected = [&](Value moment, double beta) {
      return moment / cast(1 - pow(beta, cast(update.count, DType::f64)), moment.dtype());
    };
    return update.rate * corrected(first, 0.9) / (sqrt(corrected(second, 0.999)) + 1e-8);
  };
  add_fitted(
      "all_options", CustomRule{0.05, 0.3, true, {"exp_avg", "exp_avg_sq"}, adam_in_ops, scheduled.schedule},
      {.groups = groups, .clip_norm = 0.75, .accumulate = 2, .average_decay = 0.75}, "_by_a_custom_rule");
}

/// The rate of each of the first `count` updates, read from how far a weight moves.
Tensor rates_of(Device device, const Schedule& schedule, int count) {
  const Variable weight(list_of({0}));
  Optimizer sgd(Sgd{.rate = 1, .schedule = schedule}, std::vector{weight});
  Step step([&] { sgd.minimize(-sum(weight)); }, {.device = device});
  std::vector<double> rates(count);
  for (double& rate : rates) {
    weight.set(0);
    step();
    rate = weight.item();
  }
  return list_of(rates);
}

DEVICE_TEST(Schedules, MatchPyTorch) {
  const std::map<std::string, Schedule> schedules{
      {"step", step_decay(5)},
      {"exponential", step_decay(1, 0.8)},
      {"multi_step", multi_step_decay({2, 7, 7}, 0.5)},
      {"cosine", cosine_decay(9, 0.1)},
      {"warmup", linear_warmup(5)},
      {"one_cycle", one_cycle(12)},
      {"one_cycle_linear",
       one_cycle(12, {.warmup = 0.5, .div_factor = 10, .final_div_factor = 5, .linear = true})},
      {"sequential",
       sequential_schedule({linear_warmup(3, 0.1), cosine_decay(6), step_decay(1, 0.9)}, {3, 8})},
      {"chained", chained_schedule({linear_warmup(4, 0.1), step_decay(3, 0.5)})},
      {"own", [](Value step) { return rsqrt(step + 1); }}};
  const Fixture fixture("optimizers", "schedules");
  for (const auto& [name, schedule] : schedules)
    EXPECT_TRUE(near(rates_of(device, schedule, 12), fixture[name])) << name;
}

DEVICE_TEST(Schedules, OneCycleMayPeakAtOnceAndKeepsItsLastRate) {
  const Schedule schedule =
      one_cycle(4, {.warmup = 0.25, .div_factor = 2, .final_div_factor = 2, .linear = true});
  EXPECT_TRUE(near(rates_of(device, schedule, 6), list_of({1, 0.75, 0.5, 0.25, 0.25, 0.25})));
}

TEST(Schedules, RefuseBadSettings) {
  EXPECT_TRUE(throws([] { warmup_decay(0); }, {"warmup_decay"}));
  EXPECT_TRUE(throws([] { warmup_decay(10, 1.5); }, {"warmup_decay"}));
  EXPECT_TRUE(throws([] { step_decay(1, NAN); }, {"step_decay", "gamma"}));
  EXPECT_TRUE(throws([] { multi_step_decay({5, 3}); }, {"milestones", "[5, 3]"}));
  EXPECT_TRUE(throws([] { one_cycle(10, {.final_div_factor = 0}); }, {"final_div_factor"}));
  EXPECT_TRUE(throws([] { sequential_schedule({cosine_decay(5)}, {3}); }, {"need 2 schedule"}));
  EXPECT_TRUE(throws([] { chained_schedule({Schedule()}); }, {"empty"}));
  EXPECT_TRUE(
      throws([] { rates_of(Device::cpu(), [](Value) { return arange(2); }, 1); }, {"schedule", "[2]"}));
}

void train_gan(const ModelOptions& options) {
  const Fixture fixture("training", "gan");
  Model generator(two_layers(2, 4, 3), options);
  Model critic(two_layers(3, 4, 1), options);
  fixture.load(generator, "generator_before");
  fixture.load(critic, "critic_before");
  Optimizer for_generator(Adam{.rate = 0.05}, generator);
  Optimizer for_critic(Sgd{.rate = 0.2, .momentum = 0.5}, critic);
  Step step([&](Value noise, Value real) {
    const Value fake = generator(noise);
    for_critic.minimize(mean(square(critic(real) - 1)) + mean(square(critic(fake))));
    for_generator.minimize(mean(square(critic(fake) - 1)));
  });
  for (int i = 0; i < 3; ++i) step(fixture["noise"], fixture["real"]);
  EXPECT_TRUE(near(snapshot(generator), fixture.group("generator_after"), tolerance_of(options.precision)));
  EXPECT_TRUE(near(snapshot(critic), fixture.group("critic_after"), tolerance_of(options.precision)));
}

bool add_rules() {
  const auto schedule = [](Value step) { return warmup_decay(steps, 0.4)(step); };
  add_rule("sgd_defaults", Sgd{});
  add_rule("sgd_momentum", Sgd{.rate = 0.1, .momentum = 0.9});
  add_rule("sgd_nesterov", Sgd{.rate = 0.1, .momentum = 0.8, .nesterov = true});
  add_rule("sgd_decay", Sgd{.rate = 0.1, .weight_decay = 0.05});
  add_rule("sgd_scheduled",
           Sgd{.rate = 0.3, .momentum = 0.9, .weight_decay = 0.05, .nesterov = true, .schedule = schedule});
  add_rule("adam_defaults", Adam{});
  add_rule("adam_decay",
           Adam{.rate = 0.05, .beta1 = 0.8, .beta2 = 0.9, .epsilon = 1e-3, .weight_decay = 0.1});
  add_rule("adam_scheduled", Adam{.rate = 0.05, .schedule = schedule});
  add_fitted_rules();
  return add("gan", train_gan);
}

const bool rules_added = add_rules();

DEVICE_TEST(Optimizer, TheScheduleRisesFallsAndStaysAtZero) {
  const auto factors = [](double warmup, Device where) -> Tensor {
    return run_once(where, [=] { return warmup_decay(4, warmup)(arange(6, DType::f64)); });
  };
  EXPECT_TRUE(near(factors(0.5, device), list_of({0.5, 1, 0.5, 0, 0, 0})));
  EXPECT_TRUE(near(factors(0, device), list_of({0.75, 0.5, 0.25, 0, 0, 0})));
}

DEVICE_TEST(Optimizer, LeavesUnusedParametersAlone) {
  const Variable used(list_of({1}));
  const Variable late(list_of({1}));
  Optimizer adam(Adam{.rate = 0.25, .epsilon = 0, .weight_decay = 0.5}, std::vector{used, late});
  Step([&] { adam.minimize(sum(used)); }, {.device = device}).repeat(3);
  EXPECT_EQ(late.item(), 1);
  // Its own count of updates is still 0, so this one has the size of a first step.
  run_once(device, [&] { adam.minimize(sum(late)); });
  EXPECT_TRUE(near(late.tensor(), list_of({0.75})));
}

DEVICE_TEST(Optimizer, UpdatesTwiceInOneStep) {
  const Variable weight(list_of({8}));
  Optimizer sgd(Sgd{.rate = 0.25}, std::vector{weight, weight});
  run_once(device, [&] {
    sgd.minimize(sum(square(weight)));
    sgd.minimize(sum(square(weight)));
  });
  EXPECT_EQ(weight.item(), 2);
}

TEST(Optimizer, AccumulatedBatchesEqualOneLargeBatch) {
  const std::vector<UpdateRule> rules{Sgd{.rate = 0.1, .momentum = 0.9, .dampening = 0.5},
                                      AdamW{.rate = 0.1, .schedule = cosine_decay(4)},
                                      RmsProp{.momentum = 0.5}, Adagrad{.rate_decay = 0.5}};
  for (int seed = 0; seed < std::ssize(rules); ++seed) {
    const int parts = 2 + seed;
    const Dataset data(random_tensor({6 * parts, 3}, seed), random_tensor({6 * parts, 2}, seed + 10));
    const auto trained = [&](int accumulate) {
      Model model(two_layers(3, 4, 2), {.device = Device::cpu(), .precision = Precision::f64, .seed = seed});
      Optimizer optimizer(rules[seed], model, {.clip_norm = 0.3, .accumulate = accumulate});
      fit(model, data, mse(), optimizer,
          {.batch = 2 * parts / accumulate, .shuffle = false, .progress = false});
      return snapshot(model);
    };
    EXPECT_TRUE(near(trained(parts), trained(1), tolerance_of(Precision::f64))) << "seed " << seed;
  }
}

DEVICE_TEST(Optimizer, AccumulatesAcrossDifferentSteps) {
  const std::vector weights{Variable(list_of({1})), Variable(list_of({1})), Variable(list_of({1}))};
  Optimizer sgd(Sgd{.rate = 0.25, .weight_decay = 1}, weights, {.accumulate = 2});
  Step first([&] { sgd.minimize(2 * sum(weights[0])); }, {.device = device});
  Step second([&] { sgd.minimize(4 * sum(weights[1])); }, {.device = device});
  const auto now = [&] { return std::vector{weights[0].item(), weights[1].item(), weights[2].item()}; };
  first();
  EXPECT_EQ(now(), (std::vector<double>{1, 1, 1}));
  second();
  EXPECT_EQ(now(), (std::vector{0.5, 0.25, 1.0}));
  second.repeat(2);
  EXPECT_EQ(now(), (std::vector{0.5, 0.25 - 0.25 * 4.25, 1.0}));
}

DEVICE_TEST(Optimizer, AParameterFrozenBetweenUpdatesWaitsWithItsGradients) {
  Model model(input(1) | linear(1), {.device = device});
  model.initialize("0", zeros());
  Optimizer sgd(Sgd{.rate = 1}, model, {.clip_norm = 100, .accumulate = 2});
  Step step([&](Value x) { sgd.minimize(sum(model(x))); });
  const auto after = [&](int calls) {
    for (int i = 0; i < calls; ++i) step(Tensor::full({1, 1}, 4));
    return std::vector{model.parameter("0.weight").item(), model.parameter("0.bias").item()};
  };
  after(1);
  model.freeze("0.weight");
  EXPECT_EQ(after(1), (std::vector<double>{0, -1}));
  model.freeze();
  EXPECT_EQ(after(2), (std::vector<double>{0, -1}));
  model.unfreeze();
  EXPECT_EQ(after(2), (std::vector<double>{-6, -2}));
}

TEST(Optimizer, AScheduleMayGiveItsNumberInAnyRank) {
  const Variable weight(list_of({1, 2}));
  Optimizer sgd(Sgd{.rate = 1, .schedule = [](Value) { return full({1, 1}, 0.5); }}, std::vector{weight});
  run_once(Device::cpu(), [&] { sgd.minimize(sum(weight)); });
  EXPECT_TRUE(same(weight.tensor(), list_of({0.5, 1.5})));
}

DEVICE_TEST(Optimizer, GroupsTakeWholeNamesAndShareTheRateUnlessTheyHaveOne) {
  const std::vector<NamedVariable> named{{"1.weight", Variable(list_of({0}))},
                                         {"10.weight", Variable(list_of({0}))},
                                         {"2", Variable(list_of({0}))}};
  Optimizer sgd(Sgd{}, named, {.groups = {{.prefix = "1", .rate = 1}, {.prefix = "2", .weight_decay = 0}}});
  EXPECT_EQ(sgd.rate(1), sgd.rate());
  sgd.rate().set(2);
  sgd.rate(0).set(3);
  run_once(device, [&] { sgd.minimize(-sum(named[0].variable + named[1].variable + named[2].variable)); });
  EXPECT_EQ(named[0].variable.item(), 3);
  EXPECT_EQ(named[1].variable.item(), 2);
  EXPECT_EQ(named[2].variable.item(), 2);
  EXPECT_TRUE(throws([&] { sgd.rate(2); }, {"no group 2"}));
}

DEVICE_TEST(Optimizer, LendsItsAverageAndPutsTheWeightsBack) {
  const Variable weight(list_of({8}));
  Optimizer sgd(Sgd{.rate = 1}, std::vector{weight}, {.average_decay = 0.75});
  const auto average = [&] {
    double seen = 0;
    sgd.with_average([&] { seen = weight.item(); });
    return seen;
  };
  EXPECT_EQ(average(), 8);
  Step([&] { sgd.minimize(sum(weight)); }, {.device = device}).repeat(2);
  EXPECT_EQ(average(), 0.75 * 7 + 0.25 * 6);
  EXPECT_TRUE(throws([&] { sgd.with_average([] { throw Error("disk full"); }); }, {"disk full"}));
  EXPECT_EQ(weight.item(), 6);
}

DEVICE_TEST(Optimizer, ItsStateIsAllThatAnotherNeedsToCarryOn) {
  const Model model(input(2) | linear(1, {.bias = false}), {.device = device});
  const Model twin(input(2) | linear(1, {.bias = false}), {.device = device});
  const AdamW rule{.rate = 0.1, .schedule = cosine_decay(5)};
  const OptimizerOptions options{
      .groups = {{.prefix = "0.0", .rate = 0.2}}, .accumulate = 2, .average_decay = 0.5};
  Optimizer original(rule, parameters_of(model), options);
  Optimizer copy(rule, parameters_of(twin), options);
  const auto step_of = [](const Model& trainee, Optimizer& optimizer) {
    return Step([&] { optimizer.minimize(sum(square(trainee(full({1, 2}, 1)) - 3))); });
  };
  Step step = step_of(model, original);
  step.repeat(3);
  original.rate(0).set(0.3);

  twin.parameter("0.weight").set(model.parameter("0.weight").tensor());
  std::vector<std::string> names;
  for (const auto& [name, variable] : copy.state()) {
    variable.set(state_of(original).at(name));
    names.push_back(name);
  }
  EXPECT_EQ(names, (std::vector<std::string>{"rate", "groups.0.rate", "0.0.weight.exp_avg",
                                             "0.0.weight.exp_avg_sq", "0.0.weight.grad", "0.0.weight.average",
                                             "updates", "step", "calls", "calls_weight", "pending"}));
  step.repeat(3);
  step_of(twin, copy).repeat(3);
  EXPECT_TRUE(same(snapshot(twin), snapshot(model)));
  EXPECT_TRUE(same(state_of(copy), state_of(original)));
}

TEST(Optimizer, RefusesBadSettings) {
  const auto make = [](const auto& rule, const OptimizerOptions& options = {}, DType dtype = DType::f32) {
    return [=] { const Optimizer optimizer(rule, std::vector{Variable(list_of({1}, dtype))}, options); };
  };
  EXPECT_TRUE(throws(make(Sgd{.rate = -1}), {"rate"}));
  EXPECT_TRUE(throws(make(Sgd{.nesterov = true}), {"momentum"}));
  EXPECT_TRUE(throws(make(Adam{.beta1 = 1}), {"beta"}));
  EXPECT_TRUE(throws(make(AdamW{.weight_decay = NAN}), {"weight decay"}));
  EXPECT_TRUE(throws(make(RmsProp{.alpha = 1}), {"alpha"}));
  EXPECT_TRUE(throws(make(Adagrad{.initial_accumulator = -1}), {"accumulator"}));
  EXPECT_TRUE(throws(make(Adam{}, {}, DType::i32), {"i32"}));
  EXPECT_TRUE(throws(make(Sgd{}, {.clip_norm = 0}), {"clip_norm"}));
  EXPECT_TRUE(throws(make(Sgd{}, {.accumulate = 0}), {"accumulate"}));
  EXPECT_TRUE(throws(make(Sgd{}, {.average_decay = 1}), {"average_decay"}));
  EXPECT_TRUE(throws(make(Sgd{}, {.groups = {{.rate = -1}}}), {"group", "rate"}));
  EXPECT_TRUE(throws(make(Sgd{}, {.groups = {{.prefix = "head"}}}), {"group 0", "head", "no parameter"}));
  EXPECT_TRUE(throws(make(Sgd{}, {.groups = {{.rate = 1}, {.prefix = "0"}}}), {"group 1", "earlier"}));
  const std::vector<NamedVariable> twins{{"w", Variable(0.0)}, {"w", Variable(0.0)}};
  EXPECT_TRUE(throws([&] { const Optimizer optimizer(Adam{}, twins); }, {"w.exp_avg", "two variables"}));
  EXPECT_TRUE(throws([&] { Optimizer(Sgd{}, twins).with_average([] {}); }, {"average_decay"}));
}

DEVICE_TEST(Optimizer, ClipsAGradientWhoseSquareOverflows) {
  for (const double size : {3e19, 3e38}) {
    const Variable weight(list_of({0, 0}, DType::f32));
    Optimizer sgd(Sgd{.rate = 1}, std::vector{weight}, {.clip_norm = 1});
    Step([&] { sgd.minimize(sum(weight * size)); }, {.device = device})();
    EXPECT_TRUE(near(weight.tensor(), Tensor::full({2}, -std::sqrt(0.5)), 1e-6)) << size;
  }
}

DEVICE_TEST(Optimizer, RefusesANegativeRate) {
  const Optimizer sgd(Sgd{.rate = 0.5}, std::vector{Variable(1.0)});
  for (const double rate : {-1.0, double{NAN}}) {
    EXPECT_TRUE(throws([&] { sgd.rate().set(rate); }, {"rate"}));
    Step assign([&](Value given) { return sgd.rate().assign(given), given; }, {.device = device});
    EXPECT_TRUE(throws([&] { assign(tensor_of({}, {rate})).item(); }, {"rate"}));
  }
  EXPECT_EQ(sgd.rate().item(), 0.5);
}

DEVICE_TEST(Optimizer, KeepsNothingForAParameterUntilItIsUnfrozen) {
  Model model(input(1) | linear(1), {.device = device, .precision = Precision::f64});
  model.initialize("0", zeros());
  model.freeze("0.weight");
  Optimizer adam(Adam{.rate = 0.25, .epsilon = 0}, model, {.average_decay = 0.5});
  Step step([&](Value x) { adam.minimize(sum(model(x))); });
  step(Tensor::full({1, 1}, 3));
  EXPECT_TRUE(state_of(adam).contains("0.bias.exp_avg"));
  for (const auto& [name, tensor] : state_of(adam)) EXPECT_FALSE(name.starts_with("0.weight")) << name;

  model.unfreeze("0.weight");
  step(Tensor::full({1, 1}, 3));
  EXPECT_NEAR(state_of(adam).at("0.weight.exp_avg").item(), 0.3, 1e-12);
  EXPECT_NEAR(model.parameter("0.weight").item(), -0.25, 1e-12);
  adam.with_average([&] { EXPECT_NEAR(model.parameter("0.weight").item(), -0.125, 1e-12); });
}

DEVICE_TEST(Optimizer, AveragesRunningStatisticsWithTheWeights) {
  Model model(input(1) | batch_norm(), {.device = device, .precision = Precision::f64});
  Optimizer sgd(Sgd{}, model, {.average_decay = 0.75});
  Step step([&](Value x) { sgd.minimize(sum(model(x))); });
  for (int i = 0; i < 2; ++i) step(tensor_of({2, 1}, {9, 11}));
  const Variable mean = model.parameter("0.running_mean");
  sgd.with_average([&] { EXPECT_NEAR(mean.item(), 0.75 * 1 + 0.25 * 1.9, 1e-12); });
  EXPECT_NEAR(mean.item(), 1.9, 1e-12);
}

TEST(Optimizer, SaysWhenATieLeavesAGroupEmpty) {
  const Model model(
      input(2) | named("a", linear(2)) | named("b", tied("a.weight", linear(2, {.bias = false}))),
      {.device = Device::cpu()});
  EXPECT_TRUE(throws([&] { Optimizer(Sgd{}, model, {.groups = {{.prefix = "b"}}}); },
                     {R"("b.weight" is tied to "a.weight")"}));
}

}  // namespace
}  // namespace lamina::test::optimizer_test
