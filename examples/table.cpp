// Learns a table's target columns from the others, and predicts them for new rows.

#include <lamina/lamina.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "examples/support/settings.hpp"

using namespace lamina;

namespace {

struct Job : support::Settings {
  std::vector<std::string> targets = {}, drop = {}, categorical = {}, numeric = {}, missing = {};
  std::string task = "auto";
  std::string separator = "auto", decimal = "auto", header = "auto", day_first = "auto";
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

/// The targets of `data`, or what `model` makes of its inputs. It reads a part at a time, as one-hot inputs
/// are large.
Tensor collect(const Dataset& data, const Model* model = nullptr) {
  std::vector<double> all;
  for (std::int64_t first = 0; first < data.size(); first += 500) {
    const std::vector<Tensor> part = data.read(first, std::min<std::int64_t>(500, data.size() - first));
    const auto values = (model != nullptr ? model->predict(part[0]) : part[1]).to_vector<double>();
    all.insert(all.end(), values.begin(), values.end());
  }
  return {{data.size(), std::ssize(all) / data.size()}, all};
}

/// The accuracy of always giving the training rows' commonest class, or each label's commoner value.
double baseline_accuracy(const TableData& data) {
  const auto train = collect(data.train).to_vector<int>(), test = collect(data.test).to_vector<int>();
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
  const auto actual = data.encoder.in_units(collect(data.test)).to_vector<double>();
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
  const Tensor outputs = collect(data.test, &model), means = Tensor::full(outputs.shape(), 0);
  for (std::size_t target = 0; const std::string& name : data.encoder.targets()) {
    fmt::print("held-out {}: {} (always the mean: {})\n", name, errors(data, outputs, target),
               errors(data, means, target));
    ++target;
  }
}

/// Whether the checkpoint is of a run from release 0.1.0, which trains on all its rows and keeps its last
/// epoch.
bool resumes_old_run(const Job& job) {
  if (!std::filesystem::exists(job.checkpoint)) return false;
  const std::map<std::string, std::string> saved = read_metadata(job.checkpoint);
  return saved.contains("model/metadata/lamina.table") && !saved.contains("best/kind");
}

/// Leaves `model` at the epoch that does best on a part of the training rows, which is set aside for that.
std::vector<Epoch> fit_best(const Job& job, Model& model, const TableData& data, const Loss& loss) {
  const bool is_old = resumes_old_run(job), chooses = !is_old && data.train.size() >= 40;
  const auto [rows, judged] = chooses ? data.train.split(0.15, {.seed = static_cast<std::uint64_t>(job.seed)})
                                      : TrainAndTest{data.train, data.test};
  FitOptions run = support::resumable(
      job, {.epochs = static_cast<int>(job.epochs), .batch = job.batch, .validation = judged});
  Model best = build(job, data.encoder);
  if (!is_old) run.checkpoint.also.add("best", best);
  const auto score = [](const Epoch& epoch) { return epoch.validation->loss; };
  run.callbacks.push_back({[&](FitState& state) {
    if (!chooses || std::ranges::min_element(state.history, {}, score) + 1 == state.history.end())
      best.copy_from(model);
  }});
  const std::int64_t steps = job.epochs * ((rows.size() + job.batch - 1) / job.batch);
  const std::vector<Epoch> history =
      fit(model, rows, loss, AdamW{.rate = 5e-3, .schedule = warmup_decay(steps)}, run);
  support::leave_if_interrupted(job);
  if (!chooses || history.empty()) return history;
  model.copy_from(best);
  fmt::print("kept epoch {}, the best on {} training rows that were set aside\n",
             std::ranges::min_element(history, {}, score) - history.begin() + 1, judged.size());
  return history;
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
  const std::vector<Epoch> history = fit_best(job, model, data, loss);
  if (!job.save.empty()) model.save(job.save);
  if (!job.onnx.empty()) export_onnx(model, job.onnx);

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

void print_notice(const std::string& notice) { fmt::print("{}\n", notice); }

void predict(const Job& job, const Model& model, const TableEncoder& encoder, const Table& rows) {
  write_table(job.output, encoder.predict(model, rows, print_notice));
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
    if (!job.onnx.empty()) export_onnx(model, job.onnx);
    predict(job, model, encoder, rows);
    return;
  }
  const Table table = read(job, job.data);
  TableOptions options{.targets = job.targets,
                       .drop = job.drop,
                       .categorical = job.categorical,
                       .numeric = job.numeric,
                       .task = tasks.at(job.task),
                       .split = {.seed = static_cast<std::uint64_t>(job.seed)},
                       .day_first = answers.at(job.day_first)};
  if (!job.missing.empty()) options.missing = job.missing;
  // They wait until the rows to predict are known to fit.
  std::string notices;
  options.notify = [&](const std::string& notice) { notices += notice + '\n'; };
  if (resumes_old_run(job)) options.encoder = read_table_encoder(job.checkpoint);
  const TableData data = prepare_table(table, options);
  if (!job.predict.empty()) {
    // Throws now rather than after the training.
    data.encoder.predict(build(job, data.encoder), rows, [](const std::string&) {});
  }
  fmt::print("{}", notices);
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
  flags.texts("--missing", job.missing, "A spelling of a missing cell, in place of NA, null and the like");
  flags.one_of("--day-first", job.day_first, "Whether 01/02/2024 is in February", support::keys_of(answers));
  flags.number("--skip-lines", job.skip_lines, "Lines above the table", 0);
  flags.path("--predict", job.predict, "A table of new rows");
  flags.path("--output", job.output, "Write them to this file with their predictions, as CSV");
  flags.path("--load", job.load, "Predict with the model that --save wrote, without training");
  support::add_training_flags(flags, job);
  support::add_run_flags(flags, job);
  return flags.run(argc, argv, [&] { run(job); });
}
