#pragma once

// What layers, losses and data sets tell the step that is being traced, beside its graph.

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lamina/core/tensor.hpp>
#include <lamina/graph/value.hpp>

#include "framework/core/ranks.hpp"
#include "framework/graph/quantized.hpp"

namespace lamina::detail {

/// What one classifying loss compared.
struct Classification {
  Value scores;
  /// Labels, or probabilities in the shape of `scores`.
  Value target;
  /// The axis of `scores` that counts the classes. Without one, a score above `threshold` means yes.
  std::optional<int> axis = std::nullopt;
  double threshold = 0;
  /// Which labels count, unless all do.
  std::optional<Value> counted = std::nullopt;
  /// What the mean was divided by, if that depends on the labels.
  std::optional<Value> denominator = std::nullopt;
};

/// One direction of one recurrent layer. Its weights have the gates in PyTorch's order.
struct Recurrence {
  /// `gru_reset_first` applies the reset gate before the hidden state's product, as the original GRU does.
  enum class Cell : std::uint8_t { lstm, gru, gru_reset_first, tanh, relu };
  Cell cell;
  bool reverse;
  /// [steps, batch, width], and booleans [steps, batch, 1] for the steps that each sample has.
  Value x;
  std::optional<Value> counted;
  /// The hidden state and, in an LSTM, the cell state: each [batch, hidden].
  std::vector<Value> state;
  Value input_weight, hidden_weight;
  std::optional<Value> input_bias = std::nullopt, hidden_bias = std::nullopt;
  /// The output [steps, batch, hidden], and then each final state.
  std::vector<Value> results = {};
};

/// Values that a step hands to the host after each run, besides its results.
struct Outfeed {
  std::function<void(const std::vector<Tensor>&)> receive;
  std::vector<Value> values;
};

/// Work on the host that fills variables before each run of a step.
struct Infeed {
  /// Changes nothing if it throws.
  std::function<void()> provide;
  /// Undoes `provide` for a run that failed or doesn't count.
  std::function<void()> take_back;
};

struct CachePass;

struct StepContext {
  /// That of the step's models, and the widest type of their weights.
  std::optional<Device> device;
  std::optional<DType> real;
  /// Whether one of them computes in f16, so that optimizers scale the loss.
  bool has_f16 = false;
  /// The losses tell the metrics, so that the two agree.
  std::vector<Classification> classifications;
  /// The scans that an exporter can call by name.
  std::vector<Recurrence> recurrences;
  /// Whether the last losses added up their samples, rather than averaging them.
  std::optional<bool> losses_are_sums;
  /// The nodes of models' real inputs that were given booleans or integers.
  std::set<int> made_real;
  /// For the node of each quantised weight, the integers behind it.
  std::map<int, Quantized> quantized;
  /// Each use of a low-rank adapter.
  struct Adapter {
    std::string path;
    Value up;
    double scale;
  };
  std::vector<Adapter> adapters;
  /// Custom ops added from now on start from an output of NaNs, so that an element that their kernel
  /// skips or adds to shows.
  bool poisons_custom_outputs = false;
  /// Set while a model runs through a key-value cache.
  CachePass* cache = nullptr;
  std::vector<Outfeed> outfeeds;
  std::vector<Infeed> infeeds;

  /// A value with its samples in front. If it is streamed, each rank may have read only its own.
  struct Batch {
    Value value;
    bool only_own_rows = false;
  };
  std::vector<Batch> batches;
  /// Those that could share the step, and whether it does something that they should.
  Ranks* ranks = nullptr;
  bool wants_ranks = false;
  Ranks::Meeting meeting;
};

}  // namespace lamina::detail
