// Learns a table's target columns from the others, and predicts them for new rows.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "examples/support/settings.hpp"

using namespace lamina;

namespace {

struct Job : support::Settings {
  std::vector<std::string> targets = {}, drop = {}, categorical = {}, numeric = {};
  std::string task = "auto";
  std::string separator = "auto", decimal = "auto", header = "auto";
  std::int64_t skip_lines = 0;
  std::string load = {}, predict = {}, output = "predictions.csv";
};

const std::map<std::string, std::optional<TableTask>> tasks{{"auto", {}},
                                                            {"classification", TableTask::classification},
                                                            {"regression", TableTask::regression},
                                                            {"multi-label", TableTask::multi_label}};
const std::map<std::string, std::optional<char>> marks{{"auto", {}},   {"bar", '|'},       {"comma", ','},
                                                       {"point", '.'}, {"semicolon", ';'}, {"space", ' '},
                                                       {"tab", '\t'}};
const std::map<std::string, std::optional<bool>> answers{{"auto", {}}, {"no", false}, {"yes", true}};

Table read(const Job& job, const std::string& file) {
  return read_table(file,
                    {marks.at(job.separator), marks.at(job.decimal), answers.at(job.header), job.skip_lines});
}

Model build(const Job& job, const TableEncoder& encoder) {
  const auto hidden = linear(64) | relu() | dropout(0.1);
  Model model(input(encoder.input_size()) | repeat(2, hidden) | linear(encoder.output_size()),
              support::start_device(job).get());
  describe_table(model, encoder);
  return model;
}

/// The accuracy of always giving the training rows' commonest class, or each label's commoner value.
double baseline_accuracy(const TableData& data) {
  const auto train = data.train.fields()[1].to_vector<int>(), test = data.test.fields()[1].to_vector<int>();
  const std::size_t width = data.encoder.targets().size();
  double right = 0;
  for (std::size_t target = 0; target < width; ++target) {
    std::map<int, int> counts;
    int commonest = 0;
    for (std::size_t at = target; at < train.size(); at += width) {
      if (const int count = ++counts[train[at]]; count > counts[commonest]) commonest = train[at];
    }
    for (std::size_t at = target; at < test.size(); at += width) right += test[at] == commonest;
  }
  return right / test.size();
}

/// MAE and RMSE of one target, in its own units.
std::string errors(const TableData& data, const Tensor& outputs, std::size_t target) {
  const auto predicted = data.encoder.in_units(outputs).to_vector<double>();
  const auto actual = data.encoder.in_units(data.test.fields()[1]).to_vector<double>();
  double absolute = 0, squared = 0;
  for (std::size_t at = target; at < actual.size(); at += data.encoder.output_size()) {
    absolute += std::abs(predicted[at] - actual[at]) / data.test.size();
    squared += std::pow(predicted[at] - actual[at], 2) / data.test.size();
  }
  return fmt::format("MAE {:.4g}, RMSE {:.4g}", absolute, std::sqrt(squared));
}

void print_results(const Model& model, const TableData& data, const Metrics& metrics) {
  if (data.encoder.task() != TableTask::regression) {
    fmt::print("held-out accuracy: {:.1f}% (always the commonest: {:.1f}%)\n", 100 * metrics.accuracy,
               100 * baseline_accuracy(data));
    return;
  }
  const Tensor outputs = model.predict(data.test.fields()[0]), means = Tensor::full(outputs.shape(), 0);
  for (std::size_t target = 0; const std::string& name : data.encoder.targets()) {
    fmt::print("held-out {}: {} (always the mean: {})\n", name, errors(data, outputs, target),
               errors(data, means, target));
    ++target;
  }
}

Model train(const Job& job, const Table& table, const TableData& data) {
  const TableTask task = data.encoder.task();
  const bool classifies = task == TableTask::classification, regresses = task == TableTask::regression;
  fmt::print("data: {} training and {} held-out rows, {} skipped; {} inputs\n", data.train.size(),
             data.test.size(), data.skipped, data.encoder.input_size());
  fmt::print("task: {} of {}\n",
             classifies  ? "classification"
             : regresses ? "regression"
                         : "multi-label classification",
             fmt::join(data.encoder.targets(), ", "));

  Model model = build(job, data.encoder);
  const Loss loss = classifies ? cross_entropy() : regresses ? mse() : binary_cross_entropy_with_logits();
  const std::int64_t steps = job.epochs * ((data.train.size() + job.batch - 1) / job.batch);
  const FitOptions run = support::resumable(
      job, {.epochs = static_cast<int>(job.epochs), .batch = job.batch, .validation = data.test});
  const std::vector<Epoch> history =
      fit(model, data.train, loss, AdamW{.rate = 5e-3, .schedule = warmup_decay(steps)}, run);
  support::leave_if_interrupted(job);
  if (!job.save.empty()) model.save(job.save);

  const Assessment assessment = assess(model, data.test, loss);
  print_results(model, data, assessment.metrics);
  if (job.report.empty()) return model;
  const auto describe = [&](std::int64_t sample) {
    const std::int64_t row = data.test_rows[sample];
    return fmt::format("line {}: {}", table.lines[row], fmt::join(table.rows[row], " | "));
  };
  write_report(job.report, history, assessment,
               {.title = job.data + (regresses ? ", in standard deviations of the target" : ""),
                .classes = classifies ? data.encoder.classes() : data.encoder.targets(),
                .describe = describe});
  return model;
}

void predict(const Job& job, const Model& model, const TableEncoder& encoder, const Table& rows) {
  write_table(job.output, encoder.predict(model, rows));
  fmt::print("wrote {} predictions to {}\n", rows.rows.size(), job.output);
}

void run(const Job& job) {
  const bool trains = !job.data.empty() && !job.targets.empty() && job.load.empty();
  const bool loads = !job.load.empty() && !job.predict.empty() && job.data.empty();
  if (!trains && !loads)
    throw Error("give FILE --target COLUMN to train, or only --load MODEL --predict FILE");
  const Table rows = job.predict.empty() ? Table() : read(job, job.predict);
  if (!job.predict.empty()) support::check_writable(job.output);
  if (loads) {
    const TableEncoder encoder = read_table_encoder(job.load);
    Model model = build(job, encoder);
    model.load(job.load);
    predict(job, model, encoder, rows);
    return;
  }
  const Table table = read(job, job.data);
  const TableData data = prepare_table(table, {.targets = job.targets,
                                               .drop = job.drop,
                                               .categorical = job.categorical,
                                               .numeric = job.numeric,
                                               .task = tasks.at(job.task),
                                               .split = {.seed = static_cast<std::uint64_t>(job.seed)}});
  if (!job.predict.empty()) data.encoder.features(rows);  // throws now rather than after the training
  const Model model = train(job, table, data);
  if (!job.predict.empty()) predict(job, model, data.encoder, rows);
}

}  // namespace

int main(int argc, char** argv) {
  Job job{{.precision = "f32", .epochs = 40, .batch = 32}};
  support::Flags flags("Learns a column of a CSV or TSV file from the others, and predicts it for new rows.");
  flags.path("FILE", job.data, "The table to learn from; a fifth of its rows is held out");
  flags.texts("--target", job.targets, "The column to predict: its name or, without a header, its number");
  flags.texts("--drop", job.drop, "A column to leave out");
  flags.texts("--categorical", job.categorical, "A column to take as categories");
  flags.texts("--numeric", job.numeric, "A column to take as numbers");
  flags.one_of("--task", job.task, "auto classifies text, and up to 10 different whole numbers",
               support::keys_of(tasks));
  flags.one_of("--separator", job.separator, "Between cells",
               {"auto", "bar", "comma", "semicolon", "space", "tab"});
  flags.one_of("--decimal", job.decimal, "The decimal mark", {"auto", "comma", "point"});
  flags.one_of("--header", job.header, "Whether the first row holds names", support::keys_of(answers));
  flags.number("--skip-lines", job.skip_lines, "Lines above the table", 0);
  flags.path("--predict", job.predict, "A table of new rows");
  flags.path("--output", job.output, "Write them to this file with their predictions, as CSV");
  flags.path("--load", job.load, "Predict with the model that --save wrote, without training");
  support::add_training_flags(flags, job);
  support::add_run_flags(flags, job);
  return flags.run(argc, argv, [&] { run(job); });
}
