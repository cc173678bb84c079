// Trains a variational autoencoder on handwritten digits, and draws what it has learned.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <algorithm>

#include "examples/digit_networks.hpp"
#include "examples/support/digits.hpp"
#include "examples/support/settings.hpp"

using namespace lamina;
using namespace networks::vae;

namespace {

void train(const support::Settings& settings, const std::string& output) {
  support::check_writable(output);
  const ModelOptions options = support::start_device(settings).get();
  const TrainAndTest digits = support::read_digits(settings.data);
  Batches batches(digits.train, {.batch = settings.batch, .seed = *options.seed, .device = options.device});
  const Model encoder(encoding, options);
  const Model decoder(decoding, options);
  const Random random(settings.seed);

  // The negative evidence lower bound, in nats for each image.
  const auto loss_of = [&](Value images) {
    const Value code = encoder(images);
    const Value centre = slice(code, 1, 0, latent);
    const Value log_variance = slice(code, 1, latent, 2 * latent);
    const Value drawn = centre + exp(log_variance / 2) * random.normal(centre.shape());
    const Value divergence = mean(square(centre) + exp(log_variance) - log_variance - 1) / 2;
    return 28 * 28 * binary_cross_entropy_with_logits(decoder(drawn), images) + latent * divergence;
  };
  Optimizer adam(Adam{.rate = 2e-3, .schedule = warmup_decay(settings.steps, 0.05)}, encoder, decoder);
  Step step([&] {
    const Value loss = loss_of(batches.next()[0]);
    adam.minimize(loss);
    return loss;
  });
  Checkpoint state;
  state.add("encoder", encoder).add("decoder", decoder).add("adam", adam);
  state.add("batches", batches).add("random", random);
  support::run_steps(step, settings, state,
                     [](const Results& last) { return fmt::format("loss {:.1f}", last.item()); });

  const Tensor unseen = digits.test.fields()[0];
  fmt::print("test loss: {:.1f} nats per image\n", Step(loss_of)(unseen).item());
  // A row of unseen digits, a row of their reconstructions, and eight rows from random codes.
  Step draw([&](Value row) {
    const Value codes = cat({slice(encoder(row), 1, 0, latent), random.normal({80, latent})}, 0);
    return cat({row, sigmoid(decoder(codes))}, 0);
  });
  support::write_png_grid(output, draw(unseen.rows(0, std::min<std::int64_t>(10, digits.test.size()))), 10);
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.steps = 20000};
  std::string output = "vae.png";
  support::Flags flags(
      "Trains a variational autoencoder on MNIST, and draws reconstructions and new digits.");
  flags.path("--data", settings.data, "The folder that holds MNIST");
  flags.path("--output", output, "The PNG file to write");
  support::add_training_flags(flags, settings);
  return flags.run(argc, argv, [&] { train(settings, output); });
}
