// Trains a residual network on CIFAR-10, with augmentation inside the step.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <map>

#include "examples/cifar10/speedrun.hpp"
#include "examples/networks.hpp"
#include "examples/support/classifier.hpp"
#include "examples/support/job.hpp"
#include "examples/support/json_line.hpp"

using namespace lamina;

namespace {

struct Recipe {
  networks::Builder build;
  std::int64_t epochs;
  std::int64_t batch;
  double peak_rate;
  double logit_scale;
};

const std::map<std::string, Recipe> recipes{
    {"resnet20",
     {.build = networks::build<networks::resnet20>,
      .epochs = 40,
      .batch = 128,
      .peak_rate = 0.2,
      .logit_scale = 1}},
    {"resnet9",
     {.build = networks::build<networks::resnet9>,
      .epochs = 24,
      .batch = 512,
      .peak_rate = 0.4,
      .logit_scale = 0.125}},
};

const std::vector<std::string> classes{"airplane", "automobile", "bird",  "cat",  "deer",
                                       "dog",      "frog",       "horse", "ship", "truck"};

std::string default_data() {
  constexpr const char* downloaded = LAMINA_DATA_DIR "/downloads/cifar10";
  if (std::filesystem::exists(downloaded)) return downloaded;
  throw Error("there is no data: run `scripts/get-data cifar10`, or name a folder with --data");
}

void train(support::Settings settings) {
  support::join_job(settings);
  const Recipe& recipe = recipes.at(settings.model);
  if (settings.epochs == 0) settings.epochs = recipe.epochs;
  if (settings.batch == 0) settings.batch = recipe.batch;
  if (settings.data.empty()) settings.data = default_data();
  std::future<ModelOptions> options = support::start_device(settings);
  const TrainAndTest data = read_cifar10(settings.data);

  Model model = recipe.build(options.get());
  const FitOptions run =
      support::resumable(settings, {.epochs = static_cast<int>(settings.epochs),
                                    .batch = settings.batch,
                                    .augment = {random_crop(4), random_flip(), cutout(8)}});
  support::begin_run(settings, model, data);

  const std::int64_t steps_per_epoch = (data.train.size() + settings.batch - 1) / settings.batch;
  const Sgd sgd{.rate = recipe.peak_rate,
                .momentum = 0.9,
                .weight_decay = 5e-4,
                .nesterov = true,
                .schedule = warmup_decay(settings.epochs * steps_per_epoch)};
  const Loss loss = [&](Value logits, Value labels) {
    return cross_entropy(logits * recipe.logit_scale, labels);
  };
  const std::vector<Epoch> history = fit(model, data.train, loss, sgd, run);
  support::leave_if_interrupted(settings);
  support::report_run(settings, model, history, data.test, loss,
                      {.title = settings.model + " on CIFAR-10", .classes = classes});
  support::end_run(settings, model, history, evaluate(model, data.test, loss));
}

void race(support::Settings settings, std::int64_t runs) {
  if (settings.distributed || !(settings.checkpoint + settings.report + settings.onnx).empty())
    throw Error("speedrun takes none of --distributed, --checkpoint, --report and --onnx");
  if (!settings.save.empty()) support::check_writable(settings.save);
  std::future<ModelOptions> started = support::start_device(settings);
  const TrainAndTest data = read_cifar10_bytes(settings.data.empty() ? default_data() : settings.data);
  ModelOptions options = started.get();
  for (std::int64_t done = 0; done < runs; ++done) {
    options.seed = static_cast<std::uint64_t>(settings.seed) + done;
    const auto [model, accuracy, seconds] =
        speedrun::run(data, options, settings.epochs > 0 ? settings.epochs : 10,
                      settings.batch > 0 ? settings.batch : 1536);
    if (settings.json) {
      support::print_json({{"test_accuracy", support::rounded(accuracy, 4)},
                           {"record_s", support::rounded(seconds, 4)},
                           {"device_name", model.device().name()},
                           {"model", settings.model},
                           {"precision", to_string(model.precision())},
                           {"seed", static_cast<std::int64_t>(*options.seed)}});
    } else {
      fmt::print("seed {}: test accuracy {:.2f}% in {:.3f} s\n", *options.seed, 100 * accuracy, seconds);
    }
    std::fflush(stdout);
    if (!settings.save.empty() && done + 1 == runs) model.save(settings.save);
  }
}

}  // namespace

int main(int argc, char** argv) {
  // No epochs or batch until the model, and so the recipe, is known.
  support::Settings settings{.model = "resnet9", .epochs = 0, .batch = 0};
  support::Flags flags(
      "Trains a network on CIFAR-10, which `scripts/get-data cifar10` downloads. By default resnet9 takes 24 "
      "epochs in batches of 512, resnet20 40 in batches of 128, and speedrun 10 in batches of 1,536.");
  support::Choices models = support::keys_of(recipes);
  models.emplace_back("speedrun");
  support::add_flags(flags, settings, models);
  std::int64_t runs = 1;
  flags.number("--runs", runs, "How often to repeat speedrun, each time with the next seed", 1);
  support::add_job_flag(flags, settings);
  return flags.run(argc, argv, [&] {
    if (settings.model == "speedrun") return race(settings, runs);
    if (runs > 1) throw Error("--runs is for --model speedrun");
    train(settings);
  });
}
