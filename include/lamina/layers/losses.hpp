#pragma once

// Each loss is a function of `Value`s, and without them an object to hand to `fit`. None broadcasts:
// shapes that differ are an error.

#include <cstdint>
#include <optional>
#include <vector>

#include <lamina/graph/loss.hpp>

namespace lamina {

/// What a loss makes of its elements' losses. `batch_mean` is their sum over the number of samples.
enum class Reduction : std::uint8_t { mean, sum, none, batch_mean };

/// For the losses that have no other option.
struct LossOptions {
  Reduction reduction = Reduction::mean;
};

/// For `cross_entropy`.
struct CrossEntropyOptions {
  double label_smoothing = 0;
  /// The axis of one sample's logits that counts the classes.
  int axis = 0;
  /// One for each class, or none. A mean over labels divides by the sum of their weights.
  std::vector<double> weight = {};
  /// A label that counts for nothing. The mean of nothing is 0, and so is its gradient.
  std::optional<std::int64_t> ignore_index = std::nullopt;
  Reduction reduction = Reduction::mean;
};

/// torch.nn.CrossEntropyLoss. The target is integer labels, with the shape of `logits` without the class
/// axis, or real probabilities, with the shape of `logits`.
Value cross_entropy(Value logits, Value target, const CrossEntropyOptions& options = {});
Loss cross_entropy(const CrossEntropyOptions& options = {});

/// For `binary_cross_entropy_with_logits`.
struct BinaryLogitsOptions {
  /// The weight of positive targets: one number, one for each entry of the last axis, or none.
  std::vector<double> pos_weight = {};
  Reduction reduction = Reduction::mean;
};

/// torch.nn.BCEWithLogitsLoss.
Value binary_cross_entropy_with_logits(Value logits, Value target, const BinaryLogitsOptions& options = {});
Loss binary_cross_entropy_with_logits(const BinaryLogitsOptions& options = {});

/// torch.nn.BCELoss: logarithms stop at -100. A probability below 0 or above 1 gives NaN.
Value binary_cross_entropy(Value probabilities, Value target, const LossOptions& options = {});
Loss binary_cross_entropy(const LossOptions& options = {});

/// torch.nn.MSELoss.
Value mse(Value output, Value target, const LossOptions& options = {});
Loss mse(const LossOptions& options = {});

/// torch.nn.L1Loss.
Value l1_loss(Value output, Value target, const LossOptions& options = {});
Loss l1_loss(const LossOptions& options = {});

/// For `huber`.
struct HuberOptions {
  /// The error at which the square gives way to a line.
  double delta = 1;
  Reduction reduction = Reduction::mean;
};

/// torch.nn.HuberLoss.
Value huber(Value output, Value target, const HuberOptions& options = {});
Loss huber(const HuberOptions& options = {});

/// For `kl_div`.
struct KlDivOptions {
  /// The target is logarithms too.
  bool log_target = false;
  /// `batch_mean` gives the divergence of a sample.
  Reduction reduction = Reduction::mean;
};

/// torch.nn.KLDivLoss.
Value kl_div(Value log_probabilities, Value target, const KlDivOptions& options = {});
Loss kl_div(const KlDivOptions& options = {});

/// For `dice_loss` and `intersection_over_union`.
struct OverlapOptions {
  /// Whether class 0 counts, where there are several.
  bool background = true;
  /// For `dice_loss`: added above and below the line, so that a class that is absent can cost nothing.
  double smooth = 1;
};

/// The mean over samples and classes of 1 - 2 |P T| / (|P| + |T|). `logits` are [batch, classes, ...], and
/// the target is labels [batch, ...]. With one class, or a target of the logits' shape, each class is a yes
/// or a no.
Value dice_loss(Value logits, Value target, const OverlapOptions& options = {});
Loss dice_loss(const OverlapOptions& options = {});

/// A metric of the same arguments: the mean over samples of the mean over the classes that a sample's
/// prediction or target has. A sample with none counts as 1.
Value intersection_over_union(Value logits, Value target, const OverlapOptions& options = {});
Loss intersection_over_union(const OverlapOptions& options = {});

/// For `ctc_loss`.
struct CtcOptions {
  std::int64_t blank = 0;
  /// A sample whose steps are too few for its labels costs 0 instead of infinity.
  bool zero_infinity = false;
  /// `mean` first divides each sample's loss by its number of labels.
  Reduction reduction = Reduction::mean;
};

/// torch.nn.CTCLoss, batch first: of `log_probabilities` [batch, steps, classes] against `labels` [batch,
/// most]. Each sample has `steps` and `counts` [batch] of those, and what lies past them is ignored.
Value ctc_loss(Value log_probabilities, Value labels, Value steps, Value counts,
               const CtcOptions& options = {});

}  // namespace lamina
