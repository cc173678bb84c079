// Fits a photograph with a neural field: a multiresolution hash grid, written in ops, and a small network.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <cmath>

#include "examples/application_networks.hpp"
#include "examples/support/settings.hpp"

using namespace lamina;

namespace {

void train(const support::Settings& settings, const std::string& output) {
  if (settings.data.empty()) throw Error("name a photograph with --data");
  support::check_writable(output);
  const Variable photo(read_image(settings.data));
  const std::int64_t height = photo.shape()[2], width = photo.shape()[3];
  const auto centres = [&](Value pixels) {
    return (stack({pixels % width, floor_divide(pixels, width)}, 1) + 0.5) / std::max(height, width);
  };
  const auto colours = [&](Value pixels) {
    return transpose(index_select(reshape(photo, {3, -1}), 1, pixels), 0, 1) / 255.0;
  };

  const Model model(networks::field::network, support::start_device(settings).get());
  const Random random(settings.seed);
  Optimizer adam(
      Adam{.rate = 1e-2, .beta2 = 0.99, .epsilon = 1e-15, .schedule = warmup_decay(settings.steps, 0.02)},
      model);
  Step step([&] {
    const Value pixels = random.integers({settings.batch}, 0, height * width);
    const Value loss = mse(model(centres(pixels)), colours(pixels));
    adam.minimize(loss);
    return loss;
  });
  support::run_steps(
      step, settings, Checkpoint().add("model", model).add("adam", adam).add("random", random),
      [](const Results& last) { return fmt::format("PSNR {:.2f} dB", -10 * std::log10(last.item())); });

  // Row by row, so that a large photograph needs little memory.
  Step render([&] {
    const auto row = [&](const std::vector<Value>&, const std::vector<Value>& y) {
      return Turn{{}, {model(centres(y[0] * width + arange(width)), Mode::eval)}};
    };
    return permute(scan(row, {}, {arange(height)}).outputs[0], {2, 0, 1});
  });
  write_png(output, render());
  fmt::print("wrote {}\n", output);
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.batch = 1 << 14, .steps = 500};
  std::string output = "field.png";
  support::Flags flags(
      "Fits a photograph with a hash grid and a small network, and writes the picture that they give.");
  flags.path("--data", settings.data, "The photograph");
  flags.path("--output", output, "The PNG to write");
  support::add_training_flags(flags, settings);
  return flags.run(argc, argv, [&] { train(settings, output); });
}
