#include "examples/support/classifier.hpp"

#include <fmt/format.h>

#include <cstdio>

#include <lamina/onnx.hpp>

#include "examples/support/json_line.hpp"

namespace support {

using namespace lamina;

void add_flags(Flags& flags, Settings& settings, const Choices& models) {
  flags.path("--data", settings.data, "The folder that holds the data set");
  flags.one_of("--model", settings.model, "The network", models);
  add_training_flags(flags, settings);
  add_run_flags(flags, settings);
  flags.toggle("--json", settings.json, "End with the results as a line of JSON");
}

void begin_run(const Settings& settings, const Model& model, const TrainAndTest& data) {
  fmt::print("data:   {} ({} training and {} test samples)\n", settings.data, data.train.size(),
             data.test.size());
  fmt::print("device: {} ({})\n", to_string(model.device()), model.device().name());
  fmt::print("model:  {} ({} parameters, {})\n", settings.model, count_parameters(model),
             to_string(model.precision()));
  std::fflush(stdout);
}

void report_run(const Settings& settings, const Model& model, const std::vector<Epoch>& history,
                const Dataset& test, const Loss& loss, const ReportOptions& options) {
  if (settings.report.empty()) return;
  write_report(settings.report, history, assess(model, test, loss), options);
  fmt::print("wrote {}\n", settings.report);
}

void end_run(const Settings& settings, const Model& model, const std::vector<Epoch>& history,
             const Metrics& test) {
  if (!settings.save.empty()) {
    model.save(settings.save);
    fmt::print("saved {}\n", settings.save);
  }
  if (!settings.onnx.empty()) {
    export_onnx(model, settings.onnx);
    fmt::print("exported {}\n", settings.onnx);
  }
  double seconds = 0;
  for (const Epoch& epoch : history) seconds += epoch.seconds;
  fmt::print("test accuracy: {:.2f}% after {:.2f} s of training\n", 100 * test.accuracy, seconds);
  if (!settings.json) return;
  print_json({{"test_accuracy", rounded(test.accuracy, 4)},
              {"test_loss", test.loss},
              {"train_s", rounded(seconds, 3)},
              {"device", model.device().is_cuda() ? "cuda" : "cpu"},
              {"device_name", model.device().name()},
              {"model", settings.model},
              {"precision", to_string(model.precision())},
              {"epochs", settings.epochs},
              {"batch", settings.batch},
              {"seed", settings.seed},
              {"data", settings.data}});
}

std::int64_t count_parameters(const Model& model) {
  std::int64_t count = 0;
  for (const NamedVariable& parameter : model.parameters()) count += parameter.variable.shape().size();
  return count;
}

}  // namespace support
