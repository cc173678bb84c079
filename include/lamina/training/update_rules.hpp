#pragma once

// How a gradient changes a parameter. Except in AdamW and Muon, weight decay is added to the gradient.

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <lamina/training/schedules.hpp>

namespace lamina {
namespace detail {
struct Rule;
}

/// torch.optim.SGD.
struct Sgd {
  double rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
  Schedule schedule = {};
  double dampening = 0;
};

/// torch.optim.Adam.
struct Adam {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  Schedule schedule = {};
  bool amsgrad = false;
};

/// torch.optim.AdamW.
struct AdamW {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Each update shrinks the weight by this share of the rate.
  double weight_decay = 1e-2;
  Schedule schedule = {};
  bool amsgrad = false;
};

/// torch.optim.RMSprop.
struct RmsProp {
  double rate = 1e-2;
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  Schedule schedule = {};
};

/// torch.optim.Adagrad.
struct Adagrad {
  double rate = 1e-2;
  double rate_decay = 0;
  double weight_decay = 0;
  double initial_accumulator = 0;
  double epsilon = 1e-10;
  Schedule schedule = {};
};

/// torch.optim.Muon. A filter counts as a matrix with a row for each output. Parameters with fewer than two
/// axes need a group with another rule.
struct Muon {
  double rate = 1e-3;
  /// Each update shrinks the weight by this share of the rate.
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  /// Of the Newton-Schulz iteration, which runs in bf16.
  std::array<double, 3> coefficients = {3.4445, -4.7750, 2.0315};
  double epsilon = 1e-7;
  int iterations = 5;
  /// Scales each update to the size of AdamW's, so that its rate serves.
  bool match_rms_adamw = false;
  Schedule schedule = {};
};

/// What a `CustomRule` is given for one parameter.
struct ParameterUpdate {
  Value weight;
  /// After any accumulating, clipping and weight decay.
  Value gradient;
  /// After the schedule.
  Value rate;
  /// How many updates the parameter has had, with this one.
  Value count;
  /// A tensor like the weight for each of the rule's names, at first zeros. What is left here is kept.
  std::vector<Value> state;
};

/// An update rule written in ops.
struct CustomRule {
  double rate = 1e-3;
  double weight_decay = 0;
  /// The decay shrinks the weight itself, as in AdamW.
  bool decoupled = false;
  /// The names of its tensors in `Optimizer::state` and in checkpoints.
  std::vector<std::string> state = {};
  /// Gives what to subtract from the weight.
  std::function<Value(ParameterUpdate&)> change = nullptr;
  Schedule schedule = {};
};

/// Any of the rules. Making one checks its settings.
class UpdateRule {
 public:
  UpdateRule(const Sgd& sgd);
  UpdateRule(const Adam& adam);
  UpdateRule(const AdamW& adam);
  UpdateRule(const RmsProp& rms);
  UpdateRule(const Adagrad& adagrad);
  UpdateRule(const Muon& muon);
  UpdateRule(const CustomRule& rule);
  // There is no move, which would leave a rule empty.
  UpdateRule(const UpdateRule&) = default;
  UpdateRule& operator=(const UpdateRule&) = default;

 private:
  friend struct detail::Rule;
  std::shared_ptr<const detail::Rule> rule_;
};

}  // namespace lamina
