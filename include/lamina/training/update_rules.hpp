#pragma once

// How a gradient changes a parameter. Except in AdamW, weight decay is added to the gradient.

#include <memory>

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

/// Any of the rules. Making one checks its settings.
class UpdateRule {
 public:
  UpdateRule(const Sgd& sgd);
  UpdateRule(const Adam& adam);
  UpdateRule(const AdamW& adam);
  UpdateRule(const RmsProp& rms);
  UpdateRule(const Adagrad& adagrad);
  // There is no move, which would leave a rule empty.
  UpdateRule(const UpdateRule&) = default;
  UpdateRule& operator=(const UpdateRule&) = default;

 private:
  friend struct detail::Rule;
  std::shared_ptr<const detail::Rule> rule_;
};

}  // namespace lamina
