#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lamina/data/table.hpp>
#include <lamina/training/dataset.hpp>
#include <lamina/training/model.hpp>

namespace lamina {
namespace detail {
struct TableEncoding;
}

/// What is learnt from a table, which fixes the target's shape and the loss.
enum class TableTask {
  /// One column of classes, as ints [n], for `cross_entropy`.
  classification,
  /// Columns of numbers, as standardised floats [n, targets], for `mse`.
  regression,
  /// Columns of 0 and 1, as floats [n, targets], for `binary_cross_entropy_with_logits`.
  multi_label,
};

/// Is given a line about what was left out, guessed or not recognised. Without one, that goes to standard
/// error.
using TableNotify = std::function<void(const std::string& notice)>;

/// Turns rows into a model's inputs, and its outputs back into classes and units.
class TableEncoder {
 public:
  // There is no move, which would leave an encoder empty.
  TableEncoder(const TableEncoder&) = default;
  TableEncoder& operator=(const TableEncoder&) = default;

  TableTask task() const;
  /// The sizes of the model's input and output.
  int input_size() const;
  int output_size() const;
  /// The names of the target columns.
  std::vector<std::string> targets() const;
  /// The names of the classes by number, if the task is classification.
  const std::vector<std::string>& classes() const;

  /// Floats [rows, inputs]. Columns are found by name; the targets and other columns needn't be there.
  Tensor features(const Table& table, const TableNotify& notify = nullptr) const;
  /// The features and the targets, which every row must have.
  Dataset dataset(const Table& table, const TableNotify& notify = nullptr) const;
  /// A regression's outputs or targets [n, targets] in their own units, as doubles on the CPU.
  Tensor in_units(const Tensor& standardised) const;
  /// `table` with a column "predicted NAME" for each target, and "probability of NAME" after a class or
  /// label.
  Table predict(const Model& model, Table table, const TableNotify& notify = nullptr) const;

 private:
  friend struct detail::TableEncoding;
  explicit TableEncoder(detail::TableEncoding encoding);

  std::shared_ptr<const detail::TableEncoding> encoding_;
};

/// Puts `encoder` in the model's metadata, which `save` writes.
void describe_table(Model& model, const TableEncoder& encoder);
/// The encoder in a file of weights or a checkpoint of `fit`, without reading the tensors.
TableEncoder read_table_encoder(const std::filesystem::path& path);

/// Columns are given by name. Letter case and spaces are forgiven where only one column matches.
struct TableOptions {
  std::vector<std::string> targets = {};
  /// Columns to leave out.
  std::vector<std::string> drop = {};
  /// Columns to take as categories or as numbers, whatever they look like.
  std::vector<std::string> categorical = {};
  std::vector<std::string> numeric = {};
  /// By default one target of text, or of at most 10 different whole numbers, is a class; several that hold
  /// only 0 and 1 are labels; and anything else is a regression.
  std::optional<TableTask> task = std::nullopt;
  /// The share of rows that is held out. With 0 the test set is empty.
  double test_share = 0.2;
  SplitOptions split = {};
  /// The only spellings of a missing cell, besides an empty one.
  std::optional<std::vector<std::string>> missing = std::nullopt;
  /// For dates such as 01/02/2024. By default a column must show it.
  std::optional<bool> day_first = std::nullopt;
  /// Splits and encodes by this one's columns and rules, instead of making a new one.
  std::optional<TableEncoder> encoder = std::nullopt;
  TableNotify notify = nullptr;
};

/// What `prepare_table` gives.
struct TableData {
  Dataset train;
  Dataset test;
  TableEncoder encoder;
  /// The rows that were left out, because they lack a target, have nothing else, or hold totals.
  std::int64_t skipped = 0;
  /// For each test sample, its place in the table's `rows`.
  std::vector<std::int64_t> test_rows = {};
};

/// Splits the rows, fits an encoder to the training rows, and encodes both parts with it.
TableData prepare_table(const Table& table, const TableOptions& options);

}  // namespace lamina
