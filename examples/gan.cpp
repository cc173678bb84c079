// Trains a small DCGAN on handwritten digits: one step updates two networks, each by its own optimizer.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include "examples/digit_networks.hpp"
#include "examples/support/digits.hpp"
#include "examples/support/settings.hpp"

using namespace lamina;
using namespace networks::gan;

namespace {

void train(const support::Settings& settings, const std::string& output) {
  support::check_writable(output);
  const ModelOptions options = support::start_device(settings).get();
  Batches batches(support::read_digits(settings.data).train,
                  {.batch = settings.batch, .seed = *options.seed, .device = options.device});
  Model generator(generating, options);
  Model discriminator(judging, options);
  const auto is_filter = [](const NamedVariable& named) { return named.variable.shape().rank() > 1; };
  generator.initialize(is_filter, normal(0, 0.02));
  discriminator.initialize(is_filter, normal(0, 0.02));

  const Random random(settings.seed);
  const Adam adam{.rate = 2e-4, .beta1 = 0.5};
  Optimizer forger(adam, generator);
  Optimizer judge(adam, discriminator);
  const auto loss_as = [&](Value images, double realness) {
    const Value logits = discriminator(images);
    return binary_cross_entropy_with_logits(logits, full(logits.shape(), realness, logits.dtype()));
  };
  Step step([&] {
    const Value real = 2 * batches.next()[0] - 1;
    const Value fake = generator(random.normal({real.shape()[0], latent}));
    const Value on_real = loss_as(real, 1);
    const Value misjudged = on_real + loss_as(fake, 0);
    judge.minimize(misjudged);
    // This pass sees the discriminator's new weights.
    const Value found_out = loss_as(fake, 1);
    forger.minimize(found_out);
    return std::pair(misjudged, found_out);
  });
  Checkpoint state;
  state.add("generator", generator).add("discriminator", discriminator);
  state.add("forger", forger).add("judge", judge).add("batches", batches).add("random", random);
  support::run_steps(step, settings, state, [](const Results& last) {
    return fmt::format("discriminator loss {:.3f}, generator loss {:.3f}", last[0].item(), last[1].item());
  });

  Step draw([&] { return (generator(random.normal({100, latent}), Mode::eval) + 1) / 2; });
  support::write_png_grid(output, draw(), 10);
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.steps = 15000};
  std::string output = "gan.png";
  support::Flags flags("Trains a generative adversarial network on MNIST, and draws new digits.");
  flags.path("--data", settings.data, "The folder that holds MNIST");
  flags.path("--output", output, "The PNG file to write");
  support::add_training_flags(flags, settings);
  return flags.run(argc, argv, [&] { train(settings, output); });
}
