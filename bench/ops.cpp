// Times single ops, by the method of peers/torch_ops.py, and how planning grows with the graph.

#include <lamina/lamina.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <random>

#include "examples/networks.hpp"
#include "examples/support/flags.hpp"
#include "examples/support/json_line.hpp"

using namespace lamina;
using support::rounded;

namespace {

using Clock = std::chrono::steady_clock;
using Values = std::vector<Value>;
/// Does the work so many times.
using Work = std::function<void(std::int64_t)>;

double seconds_of(const std::function<void()>& action) {
  const Clock::time_point start = Clock::now();
  action();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Tensor normal_tensor(const Shape& shape, DType dtype = DType::f32) {
  return normal(0, 1)(shape, shape.size()).to(dtype);
}

Tensor indices_below(std::int64_t limit, const Shape& shape) {
  std::mt19937 random(0);
  std::vector<std::int64_t> values(shape.size());
  std::ranges::generate(values, [&] { return random() % limit; });
  return {shape, values};
}

/// The inputs stay on the device. The CPU takes each call with its results, and a GPU replays its graph.
Work step_of(Device device, const std::vector<Tensor>& inputs,
             const std::function<Values(const Values&)>& function) {
  const std::vector<Variable> variables(inputs.begin(), inputs.end());
  const auto step = std::make_shared<Step>([=] { return function({variables.begin(), variables.end()}); },
                                           StepOptions{.device = device});
  return [=](std::int64_t count) {
    for (std::int64_t done = 0; done < count; done += device.is_cuda() ? count : 1)
      step->repeat(device.is_cuda() ? count : 1);
  };
}

Work top(Device device, const Shape& shape, int count) {
  return step_of(device, {normal_tensor(shape)}, [=](const Values& x) {
    const TopK best = topk(x[0], count);
    return Values{best.values, best.indices};
  });
}

Work index_gradient(Device device, std::int64_t count, const Shape& table) {
  return step_of(
      device, {normal_tensor(table), indices_below(table[0], {count}), normal_tensor({count, table[1]})},
      [](const Values& x) { return Values{gradient(sum(index_select(x[0], 0, x[1]) * x[2]), x[0])}; });
}

Work product(Device device, const Shape& left, const Shape& right, DType dtype = DType::f32) {
  return step_of(device, {normal_tensor(left, dtype), normal_tensor(right, dtype)},
                 [](const Values& x) { return Values{matmul(x[0], x[1])}; });
}

/// Of packed [batch, length, heads, width], as attention has them.
Work scores(Device device, DType dtype) {
  const Shape shape{32, 128, 8, 64};
  return step_of(device, {normal_tensor(shape, dtype), normal_tensor(shape, dtype)}, [](const Values& x) {
    return Values{matmul(transpose(x[0], 1, 2), permute(x[1], {0, 2, 3, 1})) * 0.125};
  });
}

Value restacked(Value x) {
  Values steps;
  for (std::int64_t at = x.shape()[1] - 1; at >= 0; --at) steps.push_back(select(x, 1, at));
  return stack(steps, 1);
}

Work scatter_row(Device device) {
  const Variable buffer(Tensor::full({1'000'000, 8}, 0));
  return step_of(device, {indices_below(1'000'000, {1, 1}), normal_tensor({1, 8})}, [=](const Values& x) {
    buffer.assign(scatter(buffer, 0, broadcast_to(x[0], {1, 8}), x[1]));
    return Values{};
  });
}

Work assessment(Device device) {
  const auto model = std::make_shared<Model>(input(16) | linear(100'000), ModelOptions{.device = device});
  const Dataset data(normal_tensor({64, 16}), indices_below(100'000, {64}));
  return [=](std::int64_t count) {
    for (; count > 0; --count) assess(*model, data, cross_entropy());
  };
}

/// A training step on sequences `shape`, in bf16 on a GPU.
template <class Layers>
Work training(Device device, const Shape& shape, const Layers& layers) {
  const auto model = std::make_shared<Model>(
      input(shape.erased(0)) | layers,
      ModelOptions{.device = device, .precision = device.is_cuda() ? Precision::bf16 : Precision::f32});
  const auto sgd = std::make_shared<Optimizer>(Sgd{}, *model);
  return step_of(device, {normal_tensor(shape)}, [=](const Values& x) {
    sgd->minimize(mean(square((*model)(x[0]))));
    return Values{};
  });
}

constexpr auto small_lstm = lstm(64, {.layers = 2, .bidirectional = true});

Work prediction(Device device) {
  const auto model = std::make_shared<Model>(input(100, 64) | small_lstm, ModelOptions{.device = device});
  return step_of(device, {normal_tensor({1, 100, 64})},
                 [=](const Values& x) { return Values{(*model)(x[0], Mode::eval)}; });
}

Work causal(Device device, bool with_gradients) {
  const Tensor x = normal_tensor({1, 2048, 12, 64}, device.is_cuda() ? DType::bf16 : DType::f32);
  return step_of(device, {x, x, x, x}, [=](const Values& in) {
    const Value output = attention(in[0], in[1], in[2], {.causal = true});
    return with_gradients ? gradients(sum(output * in[3]), {in[0], in[1], in[2]}) : Values{output};
  });
}

/// Samples 64 tokens after the first 480, from a model of GPT-2's size with 1,024 slots.
Work decoding(Device device, Precision precision, bool int8 = false) {
  const auto model = std::make_shared<Model>(networks::transformer(50'257, 1024, 768, 12, 12),
                                             ModelOptions{.device = device, .precision = precision});
  if (int8) *model = quantize(*model);
  return step_of(device, {indices_below(50'257, {1, 1})},
                 [=, cache = KeyValueCache(1, 1024), random = Random(0)](const Values& first) {
                   cache.lengths().assign(full({1}, 480, DType::i32));
                   const auto turn = [&](const Values& last, const Values&) {
                     return Turn{{random.categorical(cache.extend(*model, last[0]), {.top_k = 50})}, last};
                   };
                   return scan(turn, first, {}, {.turns = 64}).outputs;
                 });
}

/// An LSTM as a user would write it.
Value own_cell(Scope& self, Value x) {
  const Value zeros = full({x.shape()[0], 256}, 0);
  const auto turn = [&](const Values& state, const Values& step) {
    const Values gates = split(
        self.apply("input", linear(1024), step[0]) + self.apply("hidden", linear(1024), state[0]), 256, 1);
    const Value cell = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
    const Value hidden = sigmoid(gates[3]) * tanh(cell);
    return Turn{{hidden, cell}, {hidden}};
  };
  return scan(turn, {zeros, zeros}, {x}, {.axis = 1}).outputs[0];
}

const std::map<std::string, std::function<Work(Device)>> ops{
    {"causal", [](Device device) { return causal(device, false); }},
    {"causal-gradient", [](Device device) { return causal(device, true); }},
    {"decode-64", [](Device device) { return decoding(device, Precision::f32); }},
    {"decode-64-bf16", [](Device device) { return decoding(device, Precision::bf16); }},
    {"decode-64-int8", [](Device device) { return decoding(device, Precision::f32, true); }},
    {"lstm-100", [](Device device) { return training(device, {16, 100, 64}, small_lstm); }},
    {"lstm-1000", [](Device device) { return training(device, {16, 1000, 64}, small_lstm); }},
    {"lstm-predict", prediction},
    {"lstm-wide", [](Device device) { return training(device, {64, 128, 256}, lstm(256, {.layers = 2})); }},
    {"gru-wide", [](Device device) { return training(device, {64, 128, 256}, gru(256, {.layers = 2})); }},
    {"cell-wide", [](Device device) { return training(device, {64, 128, 256}, repeat(2, &own_cell)); }},
    {"topk", [](Device device) { return top(device, {1, 50'257}, 50); }},
    {"topk-rows", [](Device device) { return top(device, {64, 100'000}, 5); }},
    {"assess", assessment},
    {"index-gradient", [](Device device) { return index_gradient(device, 16'384, {16'384, 2}); }},
    {"embedding-gradient", [](Device device) { return index_gradient(device, 16'384, {50'257, 256}); }},
    {"scatter-row", scatter_row},
    {"stack",
     [](Device device) {
       return step_of(device, {normal_tensor({16, 800, 64})},
                      [](const Values& x) { return Values{restacked(x[0])}; });
     }},
    {"stack-gradient",
     [](Device device) {
       return step_of(device, {normal_tensor({16, 800, 64}), normal_tensor({16, 800, 64})},
                      [](const Values& x) { return Values{gradient(sum(restacked(x[0]) * x[1]), x[0])}; });
     }},
    {"row-in-out", [](Device device) { return product(device, {1, 768}, {768, 3072}); }},
    {"row-out-in",
     [](Device device) {
       return step_of(device, {normal_tensor({1, 768}), normal_tensor({3072, 768})},
                      [](const Values& x) { return Values{linear(x[0], x[1])}; });
     }},
    {"batched", [](Device device) { return product(device, {64, 128, 64}, {64, 64, 128}); }},
    {"batched-bf16",
     [](Device device) { return product(device, {64, 128, 64}, {64, 64, 128}, DType::bf16); }},
    {"batched-large-bf16",
     [](Device device) { return product(device, {16, 512, 512}, {16, 512, 512}, DType::bf16); }},
    {"scores", [](Device device) { return scores(device, DType::f32); }},
    {"scores-bf16", [](Device device) { return scores(device, DType::bf16); }},
};

void time_op(const std::string& name, Device device) {
  const Work work = ops.at(name)(device);
  const auto seconds_each = [&](std::int64_t count) {
    return seconds_of([&] { work(count), device.synchronize(); }) / static_cast<double>(count);
  };
  const double first = seconds_each(1);
  const auto count =
      std::max<std::int64_t>(1, 0.05 / seconds_each(first < 0.05 || device.is_cuda() ? 64 : 1));
  std::array<double, 5> seconds{};
  for (double& time : seconds) time = seconds_each(count);
  std::ranges::sort(seconds);
  support::print_json({{"peer", "lamina"},
                       {"op", name},
                       {"device", device.is_cuda() ? "cuda" : "cpu"},
                       {"us", rounded(seconds[2] * 1e6, 1)},
                       {"first_s", rounded(first, 3)}});
}

/// The seconds of a model's first training step.
template <class Network>
double train_once(const Network& network, const OptimizerOptions& options = {}) {
  const Model model(network, {.device = Device::cpu()});
  Optimizer optimizer(Adam{}, model, options);
  Step step([&](Value x) { optimizer.minimize(mean(square(model(x)))); });
  return seconds_of([&] { step(normal_tensor(network.input.shape.inserted(0, 8))); });
}

const std::map<std::string, std::function<double(int)>> growing{
    {"layers",
     [](int count) {
       return train_once(input(16) | repeat(count, residual(layer_norm() | linear(16) | relu())));
     }},
    {"parameters",
     [](int count) {
       const auto many = [=](Scope& self, Value x) {
         for (int i = 0; i < count; ++i) x = x + self.parameter(std::to_string(i), {16}, zeros());
         return x;
       };
       return train_once(input(16) | many, {.clip_norm = 1});
     }},
    {"slices",
     [](int count) {
       Step step([](Value x) { return gradient(sum(square(restacked(x))), x); });
       return seconds_of([&] { step(normal_tensor({4, count, 16})); });
     }},
    {"recurrence", [](int count) { return train_once(input(count, 8) | lstm(16)); }},
};

void time_planning(const std::string& name) {
  const auto median_seconds = [&](int count) {
    std::array<double, 3> seconds{};
    // Each size then pays for its own pages, as in a new process.
    for (double& time : seconds) time = (Device::cpu().trim_memory(), growing.at(name)(count));
    return std::ranges::sort(seconds), seconds[1];
  };
  const double small = median_seconds(200);
  const double large = median_seconds(2000);
  support::print_json({{"peer", "lamina"},
                       {"planning", name},
                       {"200_s", rounded(small, 3)},
                       {"2000_s", rounded(large, 3)},
                       {"ratio", rounded(large / small, 1)}});
}

}  // namespace

int main(int argc, char** argv) {
  support::Choices chosen = support::keys_of(ops);
  support::Choices planned;
  std::string device = "cpu";
  std::int64_t threads = 1;
  support::Flags flags("Times single ops; prints a JSON line for each.");
  flags.some_of("--ops", chosen, "The ops to time", support::keys_of(ops));
  flags.some_of("--planning", planned, "Instead, time the first step on the CPU with 200 and 2,000 of these",
                support::keys_of(growing));
  flags.one_of("--device", device, "Where the ops run", {"cpu", "cuda"});
  flags.number("--threads", threads, "Threads on the CPU", 1);
  return flags.run(argc, argv, [&] {
    set_cpu_threads(static_cast<int>(threads));
    for (const std::string& name : planned) time_planning(name);
    for (const std::string& name : planned.empty() ? chosen : support::Choices())
      time_op(name, device == "cuda" ? Device::cuda() : Device::cpu());
  });
}
