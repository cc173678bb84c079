// Trains a transformer to predict the next character of any text file, and lets it write.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <algorithm>

#include "examples/networks.hpp"
#include "examples/support/settings.hpp"
#include "examples/support/text.hpp"

using namespace lamina;
using networks::context;

namespace {

/// Each character of the `context` from each of `starts` on, and the character after it.
std::pair<Value, Value> windows(Value tokens, Value starts) {
  const Value positions = reshape(starts, {-1, 1}) + arange(context + 1);
  const Value all = reshape(index_select(tokens, 0, reshape(positions, {-1})), positions.shape());
  return {slice(all, 1, 0, context), slice(all, 1, 1, context + 1)};
}

void train(const support::Settings& settings, std::int64_t length, const SamplingOptions& sampling) {
  if (settings.data.empty()) throw Error("name a text file with --data");
  const support::Text text = support::read_text(settings.data);
  // The last tenth is held out, in whole windows.
  const std::int64_t size = std::ssize(text.tokens);
  const std::int64_t held_out = std::max<std::int64_t>(1, size / 10 / context);
  const std::int64_t split = size - held_out * context - 1;
  if (split <= context)
    throw Error(fmt::format("{}: it has {} characters, but needs {}", settings.data, size, 2 * context + 2));
  fmt::print("{} characters of {} kinds\n", size, text.alphabet.size());

  const Model model(networks::transformer(static_cast<int>(text.alphabet.size())),
                    support::start_device(settings).get());
  const Variable tokens(Tensor({size}, text.tokens));
  const Random random(settings.seed);
  const Loss loss_of = cross_entropy({.axis = -1});
  Optimizer adam(AdamW{.rate = 2e-3, .weight_decay = 0.1, .schedule = warmup_decay(settings.steps, 0.05)},
                 model);
  Step step([&] {
    const auto [seen, next] = windows(tokens, random.integers({settings.batch}, 0, split - context));
    const Value loss = loss_of(model(seen), next);
    adam.minimize(loss);
    return loss;
  });
  const Results unseen =
      Step([&] { return windows(tokens, split + arange(held_out) * context); }, {.device = model.device()})();
  const Checkpoint state = Checkpoint().add("model", model).add("adam", adam).add("random", random);
  support::run_steps(step, settings, state, [&](const Results& last) {
    const Metrics test = evaluate(model, Dataset(unseen[0], unseen[1]), loss_of, {.batch = settings.batch});
    return fmt::format("loss {:.3f}, held-out loss {:.3f}", last.item(), test.loss);
  });

  // It carries on from the first held-out window. Each call reads half a context, and writes as much.
  constexpr int half = context / 2;
  const KeyValueCache cache(1, context);
  const auto choose = [&](Value tokens) {
    return random.categorical(slice(cache.extend(model, tokens), 1, -1, context), sampling);
  };
  Step write([&](Value prompt) {
    cache.lengths().assign(full({1}, 0, DType::i32));
    const auto turn = [&](const std::vector<Value>& last, const std::vector<Value>&) {
      return Turn{{choose(last[0])}, last};
    };
    return reshape(scan(turn, {choose(prompt)}, {}, {.turns = half}).outputs[0], {1, half});
  });
  std::vector<int> written = unseen[0].rows(0, 1).to_vector<int>();
  written.erase(written.begin(), written.end() - half);
  std::string sample;
  for (std::int64_t i = 0; i < length; ++i) {
    if (i % half == 0) written = write(Tensor({1, half}, written)).to_vector<int>();
    sample += text.alphabet.at(written[i % half]);
  }
  std::printf("sample:\n%s\n", sample.c_str());
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.batch = 64, .steps = 2000};
  std::int64_t length = 500;
  support::Flags flags(
      "Trains a character-level transformer on a text file. Losses are in nats per character.");
  flags.path("--data", settings.data, "The text file, in UTF-8");
  flags.number("--length", length, "Characters to write at the end", 0);
  SamplingOptions sampling;
  std::int64_t top_k = 0;
  flags.real("--temperature", sampling.temperature,
             "Divides the logits; 0 always takes the likeliest character", 0, 100);
  flags.number("--top-k", top_k, "Choose among so many of the likeliest characters", 1);
  flags.real("--top-p", sampling.top_p, "Choose among the likeliest characters that have this probability",
             1e-6, 1);
  support::add_training_flags(flags, settings);
  return flags.run(argc, argv, [&] {
    if (top_k > 0) sampling.top_k = top_k;
    train(settings, length, sampling);
  });
}
