// A scan is held against the same body in a C++ loop, and against finite differences.

#include <algorithm>
#include <random>
#include <sstream>

#include "tests/support.hpp"

namespace lamina::test::scan_test {
namespace {

using Values = std::vector<Value>;
using Body = std::function<Turn(const Values&, const Values&)>;
using Scan = std::function<Scanned(const Body&, const Values&, const Values&, const ScanOptions&)>;

Scanned unrolled(const Body& body, Values carry, const Values& inputs, const ScanOptions& options) {
  const std::int64_t turns = options.turns ? *options.turns : inputs[0].shape()[options.axis];
  std::vector<Values> each;
  for (std::int64_t turn = 0; turn < turns; ++turn) {
    const std::int64_t at = options.reverse ? turns - 1 - turn : turn;
    Values entries;
    for (const Value input : inputs) entries.push_back(select(input, options.axis, at));
    const Turn next = body(carry, entries);
    const Value runs = options.count ? at < *options.count : full({}, 1, DType::boolean);
    for (std::size_t i = 0; i < carry.size(); ++i) carry[i] = where(runs, next.carry[i], carry[i]);
    each.resize(next.outputs.size(), Values(turns));
    for (std::size_t i = 0; i < each.size(); ++i) each[i][at] = where(runs, next.outputs[i], 0);
  }
  Scanned scanned{carry, {}};
  for (const Values& output : each) scanned.outputs.push_back(stack(output, options.axis));
  return scanned;
}

Value total_of(const Scanned& scanned) {
  Value total = 0;
  for (const Values& values : {scanned.carry, scanned.outputs}) {
    for (const Value x : values) total = total + sum(sin(x + reshape(arange(x.shape().size()), x.shape())));
  }
  return total;
}

/// Its results, and the first and the second gradients by every real argument.
void expect_like_a_loop(Device device, const std::function<Scanned(const Scan&, const Values&)>& function,
                        const std::vector<Tensor>& arguments) {
  const auto results_with = [&](const Scan& loop, bool plain) {
    const auto all = [&](const Values& in) {
      divide_among_ranks({in[0]});
      Values reals = in;
      std::erase_if(reals, [](Value x) { return !is_real(x.dtype()); });
      const Scanned scanned = function(loop, in);
      const Values first = gradients(total_of(scanned), reals);
      Values found = gradients(total_of({first, {}}), reals);
      for (const Values& more : {first, scanned.carry, scanned.outputs})
        found.insert(found.end(), more.begin(), more.end());
      return found;
    };
    return Step(all, {.device = device, .plain = plain})(arguments);
  };
  const Results expected = results_with(unrolled, false);
  for (const bool plain : {false, true}) {
    const Results found = results_with(scan, plain);
    for (std::size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(near(found[i], expected[i], 1e-10)) << i << ' ' << plain;
  }
}

/// Of sequences [batch, turns, 3], a first state [batch, 4], and weights [4, 3], [4, 4] and [4].
Scanned cell(const Scan& loop, const Values& in, const ScanOptions& options) {
  const auto turn = [&](const Values& carry, const Values& x) {
    const Value state = tanh(linear(x[0], in[2]) + matmul(carry[0], in[3]) + in[4]);
    return Turn{{state}, {state * 2, x[0]}};
  };
  return loop(turn, {in[1]}, {in[0]}, options);
}

std::vector<Tensor> cell_arguments(std::int64_t batch, std::int64_t turns) {
  return {random_tensor({batch, turns, 3}, 1), random_tensor({batch, 4}, 2), random_tensor({4, 3}, 3),
          random_tensor({4, 4}, 4), random_tensor({4}, 5)};
}

DEVICE_TEST(Scan, SumsUpInEitherDirection) {
  const auto sums = [](Value x) {
    const auto turn = [](const Values& total, const Values& in) {
      return Turn{{total[0] + in[0]}, {total[0] + in[0]}};
    };
    const Scanned forward = scan(turn, {0}, {x});
    return Values{forward.carry[0], forward.outputs[0], scan(turn, {0.5}, {x}, {.reverse = true}).outputs[0]};
  };
  const Results found = run_once(device, sums, list_of({1, 2, 4}, DType::f32));
  EXPECT_EQ(found[0].item(), 7);
  EXPECT_TRUE(same(found[1], list_of({1, 3, 7})));
  EXPECT_TRUE(same(found[2], list_of({7.5, 6.5, 4.5})));
}

DEVICE_TEST(Scan, ACellEqualsItsLoop) {
  for (const auto& [batch, turns, reverse] : {std::tuple{6, 4, false}, {5, 3, true}, {1, 1, false}}) {
    expect_like_a_loop(
        device,
        [&, reverse = reverse](const Scan& loop, const Values& in) {
          return cell(loop, in, {.axis = 1, .reverse = reverse});
        },
        cell_arguments(batch, turns));
  }
  const auto outputs = [](const Values& in) { return cell(scan, in, {.axis = 1}).outputs; };
  EXPECT_TRUE(check_gradients(outputs, cell_arguments(2, 3), {.device = device}));
}

DEVICE_TEST(Scan, TakesItsCountFromTheDevice) {
  for (const auto& [count, reverse] : {std::pair{0, false}, {2, false}, {3, true}, {4, true}}) {
    std::vector<Tensor> arguments = cell_arguments(4, 4);
    arguments.push_back(Tensor::full({}, count, DType::i32));
    expect_like_a_loop(
        device,
        [reverse = reverse](const Scan& loop, const Values& in) {
          return cell(loop, in, {.axis = 1, .reverse = reverse, .count = in[5]});
        },
        arguments);
  }
  const auto too_many = [&] {
    const auto turn = [](const Values& x, const Values&) { return Turn{{x[0] + 1}}; };
    run_once(
        device, [&](Value n) { return scan(turn, {0}, {}, {.turns = 4, .count = n}).carry[0]; },
        list_of({5}, DType::i32))
        .item();
  };
  EXPECT_TRUE(throws(too_many, {"count of turns 5", "from 0 to 4"}));
}

DEVICE_TEST(Scan, Nests) {
  const auto nested = [](const Scan& loop, const Values& in) {
    const auto outer = [&](const Values& carry, const Values& row) {
      const auto inner = [&](const Values& own, const Values& x) {
        const Value next = tanh(matmul(own[0], in[3]) + unsqueeze(x[0], 1) * carry[0]);
        return Turn{{next}, {next + in[4]}};
      };
      const Scanned scanned = loop(inner, carry, row, {.axis = 1, .reverse = true});
      return Turn{scanned.carry, {sum(scanned.outputs[0], 1)}};
    };
    return loop(outer, {in[1]}, {in[0]}, {.axis = 1});
  };
  expect_like_a_loop(device, nested, cell_arguments(4, 2));
}

DEVICE_TEST(Scan, CarriesMayChangePlacesOrIgnoreEverything) {
  const auto odd = [](const Scan& loop, const Values& in) {
    const auto turn = [&](const Values& carry, const Values&) {
      return Turn{{carry[1], carry[0] * carry[2], in[1], carry[3]}, {carry[0], in[0], carry[0]}};
    };
    return loop(turn, {in[0], in[1], in[0], in[0]}, {}, {.turns = 3});
  };
  expect_like_a_loop(device, odd, {random_tensor({4, 3}, 1), random_tensor({4, 3}, 2)});
}

DEVICE_TEST(Scan, RandomBodiesEqualTheirLoops) {
  for (unsigned seed = 0; seed < (device.is_cuda() ? 3U : 30U); ++seed) {
    const auto function = [&](const Scan& loop, const Values& in) {
      const auto turn = [&](const Values& carry, const Values& x) {
        std::mt19937 random(seed);
        Values made{carry[0], carry[1], x[0], in[1], index_select(in[3], 0, x[1])};
        const auto any = [&] { return made[random() % made.size()]; };
        for (int op = 0; op < 6; ++op) {
          const Value a = any(), b = any();
          const std::array<std::function<Value()>, 8> ops{
              [&] { return a * sin(b); },
              [&] { return tanh(linear(a, in[2])); },
              [&] { return softmax(a + b, 1); },
              [&] { return a - mean(b, 0, true); },
              [&] { return cat({slice(a, 1, 1, 4), slice(b, 1, 0, 1)}, 1); },
              [&] { return sin(matmul(a, in[2]) + linear(b, in[2])); },
              [&] { return detach(a) + cos(b); },
              [&] { return sin(matmul(a, matmul(transpose(b, 0, 1), a))); }};
          made.push_back(ops.at(random() % ops.size())());
        }
        return Turn{{made.back(), any()}, {any()}};
      };
      return loop(turn, {in[1], in[1] * 2}, {in[0], in[4]}, {.axis = 1, .reverse = seed % 2 == 0});
    };
    SCOPED_TRACE(seed);
    expect_like_a_loop(device, function,
                       {random_tensor({6, 3, 4}, 1), random_tensor({6, 4}, 2), random_tensor({4, 4}, 3),
                        random_tensor({40, 4}, 4), random_integers({6, 3}, 0, 39, 5)});
  }
}

DEVICE_TEST(Scan, StopsOnACondition) {
  const auto doubling = [](Value limit) {
    const auto turn = [&](const Values& x, const Values&) {
      return Turn{{x[0] * 2}, {x[0]}, x[0] * 2 > limit};
    };
    return scan(turn, {1}, {}, {.turns = 5});
  };
  Step step([&](Value limit) { return std::pair(doubling(limit).carry[0], doubling(limit).outputs[0]); },
            {.device = device});
  EXPECT_TRUE(same(step(Tensor::full({}, 99))[1], list_of({1, 2, 4, 8, 16})));
  const Results early = step(Tensor::full({}, 5));
  EXPECT_EQ(early[0].item(), 8);
  EXPECT_TRUE(same(early[1], list_of({1, 2, 4, 0, 0})));
  const auto slope = [&](Value x) {
    const auto turn = [](const Values& y, const Values&) { return Turn{{y[0] * 2}, {}, y[0] > 9}; };
    return gradient(scan(turn, {x}, {}, {.turns = 5}).carry[0], x);
  };
  EXPECT_TRUE(throws([&] { run_once(device, slope, Tensor::full({}, 1)); }, {"stops on a condition"}));
}

DEVICE_TEST(Scan, DrawsAndAssignsInEachTurnAsALoopDoes) {
  const auto run = [&](const Scan& loop) {
    const Random random(3);
    const Variable rows(Tensor::full({4, 2}, 0)), calls(Tensor::full({1, 1}, 0, DType::i32));
    Step step(
        [&](Value x) {
          const auto turn = [&](const Values& carry, const Values&) {
            const Value drawn = random.uniform({1, 2});
            rows.assign(scatter(rows, 0, broadcast_to(calls, {1, 2}), drawn));
            calls.assign(calls + 1);
            return Turn{{carry[0] * drawn}};
          };
          return gradient(sum(loop(turn, {x}, {}, {.turns = 2}).carry[0]), x);
        },
        {.device = device});
    step(Tensor::full({1, 2}, 1));
    return std::pair<Tensor, Tensor>(step(Tensor::full({1, 2}, 1)), rows.tensor());
  };
  const auto [slope, rows] = run(scan);
  EXPECT_TRUE(same(slope, run(unrolled).first));
  EXPECT_TRUE(same(rows, run(unrolled).second));
  EXPECT_FALSE(same(rows.rows(0, 1), rows.rows(1, 1)));
}

DEVICE_TEST(Scan, TrainsLayersAndTapsThemInsideItsBody) {
  Tensor tapped;
  const auto trained = [&](const Scan& loop) {
    const auto layer = [&](Scope& self, Value x) {
      const auto turn = [&](const Values& carry, const Values& in) {
        const Value mixed = self.apply("cell", linear(3) | dropout(0.3) | batch_norm(), carry[0] + in[0]);
        return Turn{{self.apply("tap", tap([&](const Tapped& seen) { tapped = seen.gradients.at(0); }),
                                tanh(mixed))}};
      };
      return loop(turn, {select(x, 1, 0)}, {x}, {.axis = 1}).carry[0];
    };
    Model model(input(4, 3) | layer, {.device = device, .precision = Precision::f64, .seed = 1});
    Optimizer sgd(Sgd{.rate = 0.1}, model);
    Step step([&](Value x) { sgd.minimize(mean(sin(model(x)))); });
    for (int seed = 0; seed < 2; ++seed) step(random_tensor({6, 4, 3}, seed));
    return snapshot(model);
  };
  const Snapshot expected = trained(unrolled);
  EXPECT_TRUE(near(trained(scan), expected, 1e-9));
  EXPECT_EQ(tapped.shape(), (Shape{4, 6, 3}));
}

DEVICE_TEST(Scan, ABadIndexInOneTurnChangesNothing) {
  const Variable total(0.0);
  Step step(
      [&](Value indices) {
        const auto turn = [&](const Values&, const Values& in) {
          total.assign(total + sum(index_select(arange(3), 0, in[0])));
          return Turn{};
        };
        scan(turn, {}, {indices});
      },
      {.device = device});
  step(tensor_of({3, 1}, {2, 1, 2}, DType::i32));
  EXPECT_TRUE(
      throws([&] { step(tensor_of({3, 1}, {1, 7, 1}, DType::i32)), device.synchronize(); }, {"index 7"}));
  EXPECT_EQ(total.item(), 5);
}

TEST(Scan, NamesWhatDoesNotFit) {
  const auto refuses = [](const std::function<Value(Value)>& function, const std::string& cause) {
    return throws([&] { run_once(Device::cpu(), function, random_tensor({3, 2}, 1)); }, {"scan", cause});
  };
  const auto first = [](const Values&, const Values& in) { return Turn{{in[0]}}; };
  EXPECT_TRUE(refuses([&](Value x) { return scan(first, {x}, {x}).carry[0]; },
                      "starts as f64 [3, 2], but a turn gives f64 [2]"));
  EXPECT_TRUE(refuses([&](Value x) { return scan(first, {full({2}, 0, DType::i32)}, {x}).carry[0]; },
                      "starts as i32"));
  EXPECT_TRUE(refuses([&](Value x) { return scan(first, {x, x}, {x}).carry[0]; },
                      "carries 2 value(s), but a turn gives 1"));
  EXPECT_TRUE(
      refuses([&](Value x) { return scan(first, {x}, {x, transpose(x, 0, 1)}).carry[0]; }, "3 turns"));
  EXPECT_TRUE(refuses([&](Value x) { return scan(first, {x}, {}).carry[0]; }, "`turns`"));
  const auto leak = [](Value x) {
    Value inner;
    scan([&](const Values&, const Values& in) { return inner = in[0] * 2, Turn{}; }, {}, {x});
    return inner;
  };
  EXPECT_TRUE(refuses(leak, "used outside"));
  EXPECT_TRUE(refuses([&](Value x) { return gradient(sum(leak(x)), x); }, "used outside"));
  EXPECT_TRUE(refuses([&](Value x) { return gradient(sum(x), leak(x)); }, "used outside"));
}

TEST(Scan, IsPlannedOnceAndTakesItsWeightsGradientsAsWholeProducts) {
  const auto plan_of = [](std::int64_t turns) {
    Step step(
        [](const Values& in) { return gradients(sum(cell(scan, in, {.axis = 1}).carry[0]), {in[2], in[3]}); },
        {.device = Device::cpu(), .distributed = false});
    return step.describe(cell_arguments(8, turns));
  };
  const std::string plan = plan_of(500);
  EXPECT_EQ(std::ranges::count(plan, '\n'), std::ranges::count(plan_of(50), '\n'));
  std::istringstream lines(plan);
  int in_turns = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.find('|') != std::string::npos && line.find("gemm") != std::string::npos) ++in_turns;
  }
  EXPECT_EQ(in_turns, 2) << plan;
}

}  // namespace
}  // namespace lamina::test::scan_test
