// Checks the gradients of every built-in layer, combinator and loss.

#include <lamina/lamina.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <iostream>
#include <thread>

#include "examples/support/flags.hpp"

using namespace lamina;

namespace {

struct Case {
  std::string name;
  std::function<GradientReport(GradientOptions)> check;
};

template <class Layers>
Case layer(const std::string& name, const Network<Layers>& network, Mode mode = Mode::train) {
  return {name, [=](GradientOptions options) {
            options.mode = mode;
            return check_gradients(network, options);
          }};
}

Case loss(const std::string& name, const Input& in, const Loss& function, const Tensor& target) {
  return {name, [=](const GradientOptions& options) {
            return check_gradients(in | identity(), function, target, options);
          }};
}

std::vector<Case> all_cases() {
  const Tensor labels(Shape{3}, std::vector{4, 0, 2});
  const Tensor label_rows(Shape{3, 2}, std::vector{4, 0, 2, 2, 1, 3});
  const Tensor shares = uniform(0.1, 0.9)({3, 6}, 2);
  return {
      layer("identity", input(6) | identity()),
      layer("relu", input(6) | relu()),
      layer("sigmoid", input(6) | sigmoid()),
      layer("flatten", input(2, 3) | flatten()),
      layer("dropout", input(6) | dropout(0.3)),
      layer("linear", input(6) | linear(4)),
      layer("conv2d", input(2, 5, 6) | conv2d(3, 3, {.padding = 1})),
      layer("conv2d, strided", input(2, 6, 8) | conv2d(3, 3, {.stride = 2, .padding = 1, .bias = false})),
      layer("conv2d, dilated groups", input(4, 5, 6) | conv2d(6, {2, 3}, {.dilation = 2, .groups = 2})),
      layer("max_pool2d", input(2, 5, 6) | max_pool2d(2)),
      layer("max_pool2d, overlapping", input(2, 5, 6) | max_pool2d(3, {.stride = 2, .padding = 1})),
      layer("global_avg_pool", input(2, 5, 6) | global_avg_pool()),
      layer("batch_norm", input(2, 5, 6) | batch_norm()),
      layer("batch_norm, evaluating", input(6) | batch_norm(), Mode::eval),
      layer("a | b, named", input(6) | named("stem", linear(4)) | sigmoid()),
      layer("residual", input(6) | residual(linear(6) | relu())),
      layer("residual, shortcut", input(6) | residual(linear(4) | sigmoid(), linear(4))),
      layer("concat", input(6) | concat(linear(4), identity())),
      layer("recomputed", input(6) | recomputed(linear(6) | sigmoid() | dropout(0.3))),
      layer("lora", input(6) | lora(linear(4), {.rank = 2})),
      layer("repeat", input(6) | repeat(2, linear(6) | sigmoid())),
      // The rest share rows, since each row costs a GPU some compiling.
      layer("tanh, silu, gelu, softplus", input(6) | tanh() | silu() | gelu() | softplus()),
      layer("elu, leaky_relu, clipped_relu", input(6) | sum_of(elu(), leaky_relu(0.1), clipped_relu(0.5))),
      layer("softmax, log_softmax, product_of", input(6) | product_of(softmax(), log_softmax())),
      layer(
          "channel_dropout, as_layer, sum_of",
          input(4, 3) | channel_dropout(0.3) | sum_of(as_layer([](Value x) { return sin(x); }), identity())),
      layer("conv1d, conv_transpose1d", input(2, 7) | conv1d(3, 2) | conv_transpose1d(2, 3, {.stride = 2})),
      layer("conv_transpose2d", input(2, 3, 4) | conv_transpose2d(3, 3, {.stride = 2, .padding = 1})),
      layer("conv3d, conv_transpose3d", input(1, 3, 3, 4) | conv3d(2, 2) | conv_transpose3d(1, 2)),
      layer("max_pool1d, avg_pool1d", input(2, 9) | max_pool1d(2) | avg_pool1d(2)),
      layer("max_pool3d, avg_pool3d", input(1, 2, 4, 4) | concat(max_pool3d(2), avg_pool3d(2))),
      layer("avg_pool2d, global_max_pool", input(2, 5, 6) | avg_pool2d(2) | global_max_pool()),
      layer("adaptive_max_pool, adaptive_avg_pool",
            input(2, 7) | concat(adaptive_max_pool(3), adaptive_avg_pool(3))),
      layer("upsample, upsample_to", input(2, 3) | upsample(2) | upsample_to(7)),
      layer("reshape, permute, pad", input(6) | reshape({2, 3}) | permute({1, 0}) | pad({1, 2})),
      layer("layer_norm, rms_norm, group_norm",
            input(4, 5) | concat(layer_norm(), rms_norm(), group_norm(2))),
      layer("learned_scale, learned_bias", input(4, 3) | learned_scale() | learned_bias()),
      layer("embedding, positional_embedding, tied",
            input<int>(3) | embedding(5, 4) | positional_embedding(4) | tied("0.weight", linear(5))),
      layer("multi_head_attention", input(3, 4) | multi_head_attention(2, {.causal = true})),
      layer("transformer_block", input(3, 4) | transformer_block(2, {.hidden = 6})),
      layer("lstm", input(2, 3) | lstm(2)),
      layer("gru", input(2, 3) | gru(2)),
      layer("rnn", input(2, 3) | rnn(2)),
      loss(
          "binary_cross_entropy, kl_div", input(6),
          [](Value x, Value y) { return binary_cross_entropy(sigmoid(x), y) + kl_div(log_softmax(x, 1), y); },
          shares),
      loss("binary_cross_entropy_with_logits", input(6), binary_cross_entropy_with_logits(), shares),
      loss(
          "l1_loss, huber", input(6), [](Value x, Value y) { return l1_loss(x, y) + huber(x, y); }, shares),
      loss("dice_loss", input(6, 2), dice_loss(), label_rows),
      loss("mse", input(6), mse(), uniform(-1, 1)({3, 6}, 1)),
      loss("cross_entropy", input(6), cross_entropy(), labels),
      loss("cross_entropy, smoothed", input(2, 6), cross_entropy({.label_smoothing = 0.1, .axis = 1}),
           label_rows),
  };
}

/// On a GPU most of the time goes into compiling kernels, so the cases run side by side.
std::vector<GradientReport> check_all(const std::vector<Case>& cases, const GradientOptions& options) {
  std::vector<GradientReport> reports(cases.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < cases.size(); i = next++) reports[i] = cases[i].check(options);
  };
  std::vector<std::future<void>> workers(
      std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, cases.size()));
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
  return reports;
}

void print_row(const std::string& name, const GradientReport& report) {
  const auto difference = [](const GradientEntry& entry) { return std::abs(entry.backprop - entry.numeric); };
  const GradientEntry& worst = *std::ranges::max_element(report.entries, {}, [&](const GradientEntry& entry) {
    return std::pair(!entry.passed, difference(entry));
  });
  std::int64_t verified = 0;
  std::int64_t size = 0;
  for (const GradientEntry& entry : report.entries) {
    verified += entry.verified;
    size += entry.size;
  }
  fmt::print("{:<38} {:<6} {:>9} {:>10.1e}  {}[{}]\n", name, report ? "ok" : "FAILED",
             fmt::format("{}/{}", verified, size), difference(worst), worst.name,
             fmt::join(worst.index, ", "));
}

void run(const GradientOptions& options) {
  fmt::print("device: {} ({})\n", to_string(*options.device), options.device->name());
  const std::vector<Case> cases = all_cases();
  const std::vector<GradientReport> reports = check_all(cases, options);

  fmt::print("{:<38} {:<6} {:>9} {:>10}  {}\n", "case", "result", "verified", "difference", "at");
  for (std::size_t i = 0; i < cases.size(); ++i) print_row(cases[i].name, reports[i]);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (!reports[i]) std::cout << '\n' << cases[i].name << ":\n" << reports[i];
  }
  const auto failed = std::ranges::count(reports, false, &GradientReport::passed);
  if (failed > 0) throw Error(fmt::format("{} of {} cases failed", failed, cases.size()));
  fmt::print("All {} cases passed.\n", cases.size());
}

}  // namespace

int main(int argc, char** argv) {
  std::string device = "auto";
  std::string precision = "f64";
  std::int64_t seed = 0;
  support::Flags flags("Holds the gradients of every built-in layer and loss against finite differences.");
  flags.one_of("--device", device, "auto is the GPU where there is one", {"auto", "cpu", "cuda"});
  flags.one_of("--precision", precision, "also hold the plan in this precision against the one in double",
               support::precision_names());
  flags.number("--seed", seed, "fixes the inputs, the weights and dropout", 0);
  return flags.run(argc, argv, [&] {
    const Device named = device == "cuda" ? Device::cuda() : Device::cpu();
    run({.device = device == "auto" ? Device::best() : named,
         .seed = static_cast<std::uint64_t>(seed),
         .precision = support::precision_named(precision)});
  });
}
