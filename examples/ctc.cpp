// Trains a bidirectional LSTM with CTC to read strings of handwritten digits, without being told where each
// one is.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "examples/digit_networks.hpp"
#include "examples/support/digits.hpp"
#include "examples/support/settings.hpp"

using namespace lamina;
using namespace networks::ctc;

namespace {

/// A step of the sequence is so many columns of pixels.
constexpr int columns = 4;

/// Strings of one to six digits side by side, as sequences [steps, columns * 28] with their labels.
Dataset strings_of(const Dataset& digits, std::uint64_t seed) {
  const std::vector<float> pixels = digits.fields()[0].to_vector<float>();
  const std::vector<int> classes = digits.fields()[1].to_vector<int>();
  std::mt19937 random(seed);
  std::vector<std::vector<Tensor>> samples;
  while (std::ssize(samples) < digits.size()) {
    std::vector<float> strip;
    std::vector<int> labels(1 + random() % 6);
    for (int& label : labels) {
      const std::size_t digit = random() % classes.size();
      label = classes[digit];
      for (std::size_t at = 0; at < 784; ++at) strip.push_back(pixels[784 * digit + at % 28 * 28 + at / 28]);
    }
    samples.push_back({Tensor({std::ssize(labels) * 28 / columns, std::int64_t{columns} * 28}, strip),
                       Tensor({std::ssize(labels)}, labels)});
  }
  return ragged_dataset(samples, {.fields = {0, 1}});
}

/// How many of a batch's strings are read right, by each step's likeliest class without repeats and blanks.
std::int64_t count_right(Step& likeliest, const std::vector<Tensor>& batch) {
  const std::vector<int> classes = likeliest(batch[0], batch[1]).to_vector<int>();
  const std::vector<int> lengths = batch[1].to_vector<int>();
  std::int64_t right = 0;
  for (std::int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
    const auto first = classes.begin() + sample * batch[0].shape()[1];
    std::vector<int> read, labels = batch[2].rows(sample, 1).to_vector<int>();
    std::unique_copy(first, first + lengths[sample], std::back_inserter(read));
    std::erase(read, blank);
    std::erase(labels, -100);
    right += read == labels ? 1 : 0;
  }
  return right;
}

void train(const support::Settings& settings) {
  const ModelOptions options = support::start_device(settings).get();
  const TrainAndTest digits = read_mnist(settings.data.empty() ? support::default_mnist() : settings.data);
  Batches batches(strings_of(digits.train, settings.seed), {.batch = settings.batch, .seed = *options.seed});
  Batches unseen(strings_of(digits.test, 0), {.batch = 500, .shuffle = false});
  const Model model(inputs(input(28 / columns, columns * 28), input<int>()), &reader, options);

  Optimizer adam(Adam{.rate = 1e-2, .schedule = warmup_decay(settings.epochs * batches.size())}, model,
                 {.clip_norm = 1});
  Step step([&](Value strips, Value lengths, Value labels) {
    const Value loss =
        ctc_loss(model(strips, lengths), labels, lengths, sum(labels >= 0, 1), {.blank = blank});
    adam.minimize(loss);
    return loss;
  });
  Step likeliest([&](Value strips, Value lengths) { return argmax(model(strips, lengths, Mode::eval), 2); });
  for (std::int64_t epoch = 1; epoch <= settings.epochs; ++epoch) {
    Tensor loss;
    for (const auto& batch : batches) loss = step(batch);
    std::int64_t right = 0;
    for (const auto& batch : unseen) right += count_right(likeliest, batch);
    fmt::print("epoch {}/{}: loss {:.3f}, unseen strings read right: {:.1f}%\n", epoch, settings.epochs,
               loss.item(), 100.0 * right / digits.test.size());
  }
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.batch = 32};
  support::Flags flags("Trains a bidirectional LSTM with CTC to read strings of one to six MNIST digits.");
  flags.path("--data", settings.data, "The folder that holds MNIST");
  support::add_training_flags(flags, settings);
  return flags.run(argc, argv, [&] { train(settings); });
}
