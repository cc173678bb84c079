#include <lamina/layers/normalization.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "layers/channels.hpp"
#include "layers/moments.hpp"

namespace lamina {
namespace {

/// Whether each rank takes statistics of its own samples, for which all need two values or more.
bool ranks_go_alone(const Shape& shape) {
  const detail::Trace& trace = detail::Trace::current();
  if (trace.step.ranks == nullptr || trace.step.ranks->count == 1 || trace.step.ranks->sync_batch_norm)
    return false;
  return shape[0] / trace.step.ranks->count * shape.erased(0).erased(0).size() > 1;
}

}  // namespace

Value detail::BatchNorm::operator()(Scope& self, Value x) const {
  output(x.shape().erased(0));
  const bool valid = options.epsilon > 0 && options.momentum >= 0 && options.momentum <= 1;
  if (!valid)
    detail::fail("batch_norm: epsilon must be positive and momentum from 0 to 1, but they are {} and {}",
                 options.epsilon, options.momentum);
  x = detail::as_real(x);
  const Shape channels{x.shape()[1]};
  std::vector operands{x};
  const auto parameter = [&](const char* name, const Initializer& initial) {
    return detail::per_channel(operands.emplace_back(self.parameter(name, channels, initial)), x);
  };
  const Value weight = options.affine ? parameter("weight", ones()) : 1;
  const Value bias = options.affine ? parameter("bias", zeros()) : 0;
  const Variable running_mean = self.state("running_mean", Tensor::full(channels, 0));
  const Variable running_var = self.state("running_var", Tensor::full(channels, 1));
  const Variable batches = self.state("num_batches_tracked", Tensor::full({}, 0, DType::i64));

  const Value wide = detail::widened(x);
  Value average = detail::per_channel(running_mean, x);
  Value variance = detail::per_channel(running_var, x);
  std::vector<int> axes = detail::spatial_axes(x);
  axes.push_back(0);
  const std::int64_t count = x.shape().erased(1).size();
  const bool measures = self.training() && count > 1;
  const detail::NormGroups groups{axes, x.shape(), measures && ranks_go_alone(x.shape())};
  if (measures) {
    average = groups.mean_of(wide);
    variance = detail::variance_of(x, average, groups);
    const Value size = groups.size(wide.dtype());
    const auto blend = [&](const Variable& running, Value seen) {
      if (groups.by_rank) seen = sum(seen * size, 0) / count;
      running.assign((1 - options.momentum) * running + options.momentum * reshape(seen, channels));
    };
    blend(running_mean, average);
    blend(running_var, variance * (size / (size - 1)));
    batches.assign(batches + 1);
  } else {
    operands.insert(operands.end(), {Value(running_mean), Value(running_var)});
  }
  const Value scale = weight * rsqrt(variance + options.epsilon);
  return composite(Normalization{Normalization::Kind::batch, options.epsilon}, operands,
                   {cast((wide - groups.broadcast(average)) * groups.broadcast(scale) + bias, x.dtype())});
}

}  // namespace lamina
