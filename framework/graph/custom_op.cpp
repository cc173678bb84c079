#include <lamina/graph/custom_op.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/trace.hpp"

namespace lamina {

using detail::fail;
using detail::Trace;

namespace {

/// The backward pass asks for one input at a time, while the user's function gives all at once.
class CustomBackward {
 public:
  CustomBackward(std::shared_ptr<const detail::Custom> custom, std::vector<Value> inputs)
      : custom_(std::move(custom)), inputs_(std::move(inputs)) {}

  Value operator()(Value upstream, Value result, int which) {
    try {
      return gradient(upstream, result, which);
    } catch (const Error& error) {
      fail("gradient of custom op {}: {}", custom_->op.name, error.what());
    }
  }

 private:
  Value gradient(Value upstream, Value result, int which) {
    if (!custom_->op.gradient) fail("the op has none; give it one, or detach its inputs");
    if (const detail::NodeId id = Trace::current().id(upstream); id != upstream_) {
      gradients_ = custom_->op.gradient(inputs_, result, upstream);
      upstream_ = id;
    }
    if (gradients_.size() != inputs_.size()) {
      fail("{} value(s) were returned for {} input(s)", gradients_.size(), inputs_.size());
    }
    const Value found = gradients_[which];
    if (!Trace::is_set(found)) fail("input {} needs one, but was given none", which);
    if (found.shape() != inputs_[which].shape()) {
      fail("input {} has shape {}, but was given one of {}", which, inputs_[which].shape(), found.shape());
    }
    return found;
  }

  std::shared_ptr<const detail::Custom> custom_;
  std::vector<Value> inputs_;
  std::optional<detail::NodeId> upstream_;
  std::vector<Value> gradients_;
};

}  // namespace

Value CustomOp::operator()(const std::vector<Value>& inputs, const Shape& output_shape,
                           DType output_dtype) const {
  Trace& trace = Trace::current();
  const auto custom =
      std::make_shared<const detail::Custom>(detail::Custom{*this, trace.step.poisons_custom_outputs});
  return trace.add({.op = detail::Op::custom,
                    .dtype = output_dtype,
                    .shape = output_shape,
                    .attribute = custom,
                    .backward = CustomBackward(custom, inputs)},
                   inputs);
}

const OpCall::Operand& OpCall::operand(std::size_t index) const {
  if (index >= inputs_.size()) fail("it has {} input(s), so there is no input {}", inputs_.size(), index);
  return inputs_[index];
}

void OpCall::check_type(const Operand& operand, DType dtype) const {
  if (operand.dtype == dtype) return;
  fail("{} holds {}, not {}",
       &operand == &output_ ? "the output" : fmt::format("input {}", &operand - inputs_.data()),
       operand.dtype, dtype);
}

}  // namespace lamina
