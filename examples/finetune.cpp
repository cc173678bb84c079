// Tunes GPT-2 or a small Llama, such as SmolLM2, on a text file, and lets it write.

#include <lamina/lamina.hpp>

#include <fmt/ranges.h>

#include "examples/finetune/hugging_face.hpp"
#include "examples/finetune/tokenizer.hpp"
#include "examples/support/settings.hpp"
#include "examples/support/text.hpp"

using namespace lamina;
namespace fs = std::filesystem;

namespace {

struct Job {
  std::string prompt = "\n", logits;
  std::int64_t rank = 0, context = 128, length = 60, top_k = 50;
  double rate = 0, temperature = 0.8;
  bool prints_tokens = false;
};

Tensor tokens_in(const std::string& path, const finetune::Tokenizer& tokenizer) {
  const support::Text text = support::read_text(path);
  std::string contents;
  for (const int character : text.tokens) contents += text.alphabet[character];
  const std::vector<int> tokens = tokenizer.encode(contents);
  return {{std::ssize(tokens)}, tokens};
}

void tune(const Model& model, const Variable& tokens, const support::Settings& settings, const Job& job) {
  const std::int64_t count = tokens.shape()[0];
  if (count <= job.context)
    throw Error(fmt::format("{}: it has {} tokens, but needs more than --context {}", settings.data, count,
                            job.context));
  const double rate = job.rate > 0 ? job.rate : job.rank > 0 ? 1e-3 : 1e-4;
  Optimizer adam(AdamW{.rate = rate, .weight_decay = 0, .schedule = warmup_decay(settings.steps, 0.1)}, model,
                 {.clip_norm = 1});
  const Random random(settings.seed);
  Step step([&] {
    const Value places = random.integers({settings.batch, 1}, 0, count - job.context) + arange(job.context);
    const auto at = [&](Value all) {
      return reshape(index_select(tokens, 0, reshape(all, {-1})), all.shape());
    };
    const Value loss = cross_entropy(model(at(places)), at(places + 1), {.axis = -1});
    adam.minimize(loss);
    return loss;
  });
  support::run_steps(step, settings, Checkpoint().add("model", model).add("adam", adam).add("random", random),
                     [](const Results& last) { return fmt::format("loss {:.3f}", last.item()); });
}

std::vector<int> continued(const Model& model, const Tensor& prompt, const support::Settings& settings,
                           const Job& job) {
  const KeyValueCache cache(1, prompt.shape()[1] + job.length);
  const Random random(settings.seed);
  const auto choose = [&](Value tokens) {
    const Value logits = select(cache.extend(model, tokens), 1, -1);
    return unsqueeze(random.categorical(logits, {.temperature = job.temperature, .top_k = job.top_k}), 1);
  };
  Step write([&](Value tokens) {
    const auto turn = [&](const std::vector<Value>& last, const std::vector<Value>&) {
      return Turn{{choose(last[0])}, last};
    };
    return scan(turn, {choose(tokens)}, {}, {.turns = job.length}).outputs[0];
  });
  return write(prompt).to_vector<int>();
}

void run(const support::Settings& settings, const Job& job) {
  if (settings.model.empty()) throw Error("name a model's folder with --model");
  const finetune::Tokenizer tokenizer(fs::path(settings.model) / "tokenizer.json");
  finetune::Architecture architecture = finetune::read_architecture(settings.model);
  architecture.rank = job.rank;
  const std::vector<int> prompt = tokenizer.encode(job.prompt);
  if (prompt.empty() || std::max(settings.data.empty() ? 0 : job.context, std::ssize(prompt) + job.length) >
                            architecture.context)
    throw Error(fmt::format("the prompt needs a token, and the model takes at most {} at once",
                            architecture.context));
  if (!settings.save.empty()) {
    fs::create_directories(settings.save);
    if (fs::equivalent(settings.save, settings.model))
      throw Error("--save would overwrite the model; name another folder");
    support::check_writable(fs::path(settings.save) / "model.safetensors");
  }

  const Model model = load_model(settings.model, architecture, support::start_device(settings).get());
  if (!settings.data.empty()) tune(model, Variable(tokens_in(settings.data, tokenizer)), settings, job);
  if (!settings.save.empty()) save_model(model, architecture, settings.model, settings.save);

  const Tensor start({1, std::ssize(prompt)}, prompt);
  if (!job.logits.empty()) write_npy(job.logits, model.predict(start));
  const std::vector<int> written =
      job.length > 0 ? continued(model, start, settings, job) : std::vector<int>();
  if (job.prints_tokens) return fmt::print("{}\n{}\n", prompt, written);
  fmt::print("{}{}\n", job.prompt, tokenizer.decode(written));
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.batch = 8, .steps = 100};
  Job job;
  support::Flags flags(
      "Loads GPT-2 or a small Llama from a Hugging Face folder, tunes it on a text, and continues a prompt.");
  flags.path("--model", settings.model, "The folder with config.json, tokenizer.json and model.safetensors");
  flags.path("--data", settings.data, "The text to tune on, in UTF-8; without it the model stays as it is");
  flags.number("--rank", job.rank, "Train only adapters of this rank, instead of the whole model", 1, 1024);
  flags.number("--context", job.context, "Tokens in each sample", 1);
  flags.real("--rate", job.rate, "The highest learning rate; by default 1e-4, or 1e-3 for adapters", 0, 1);
  flags.path("--save", settings.save,
             "Write the model for transformers, or the adapters for peft, to this folder");
  flags.text("--prompt", job.prompt, "The text to continue; by default a line break");
  flags.number("--length", job.length, "Tokens to write", 0);
  flags.real("--temperature", job.temperature, "Divides the logits; 0 always takes the likeliest token", 0,
             100);
  flags.number("--top-k", job.top_k, "Choose among so many of the likeliest tokens", 1);
  flags.toggle("--tokens", job.prints_tokens,
               "Print the ids of the prompt and of what follows, instead of the text");
  flags.path("--logits", job.logits, "Write the prompt's logits to this npy file");
  support::add_training_flags(flags, settings);
  return flags.run(argc, argv, [&] { run(settings, job); });
}
