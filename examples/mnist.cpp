// Trains a network on handwritten digits.

#include <lamina/lamina.hpp>

#include <map>

#include "examples/networks.hpp"
#include "examples/support/classifier.hpp"
#include "examples/support/digits.hpp"
#include "examples/support/job.hpp"

using namespace lamina;

namespace {

struct Recipe {
  networks::Builder build;
  double peak_rate;
};

const std::map<std::string, Recipe> recipes{
    {"mlp", {networks::build<networks::mlp>, 3e-3}},
    {"lenet", {networks::build<networks::lenet>, 5e-3}},
    {"mnist-cnn", {networks::build<networks::mnist_cnn>, 3e-3}},
};

void train(support::Settings settings) {
  support::join_job(settings);
  std::future<ModelOptions> options = support::start_device(settings);
  if (settings.data.empty()) settings.data = support::default_mnist();
  const TrainAndTest data = read_mnist(settings.data);

  const Recipe& recipe = recipes.at(settings.model);
  Model model = recipe.build(options.get());
  const FitOptions run =
      support::resumable(settings, {.epochs = static_cast<int>(settings.epochs), .batch = settings.batch});
  support::begin_run(settings, model, data);

  const std::int64_t steps_per_epoch = (data.train.size() + settings.batch - 1) / settings.batch;
  const Adam adam{.rate = recipe.peak_rate, .schedule = warmup_decay(settings.epochs * steps_per_epoch)};
  const std::vector<Epoch> history = fit(model, data.train, cross_entropy(), adam, run);
  support::leave_if_interrupted(settings);
  support::report_run(settings, model, history, data.test, cross_entropy(),
                      {.title = settings.model + " on MNIST"});
  support::end_run(settings, model, history, evaluate(model, data.test, cross_entropy()));
}

}  // namespace

int main(int argc, char** argv) {
  support::Settings settings{.model = "lenet"};
  support::Flags flags(
      "Trains a network on MNIST: the full set once `scripts/get-data mnist` has run, else a bundled "
      "sample.");
  support::add_flags(flags, settings, support::keys_of(recipes));
  support::add_job_flag(flags, settings);
  bool doctor = false;
  flags.toggle("--doctor", doctor,
               "Only print what Lamina finds on this machine, and which device it chooses");
  return flags.run(argc, argv,
                   [&] { doctor ? void(std::fputs(machine_report().c_str(), stdout)) : train(settings); });
}
