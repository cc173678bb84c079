#include <lamina/graph/variable.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/trace.hpp"

namespace lamina {

using detail::VariableState;

VariableState& VariableState::of(const Variable& variable) {
  if (detail::Trace::active()) variable.lifetime_.check("Variable or Random");
  if (!variable.state_) fail("this Variable has been moved from");
  return *variable.state_;
}

Variable VariableState::adopt(const Tensor& tensor, bool weak) {
  return Variable(std::make_shared<VariableState>(VariableState{tensor, weak, true}));
}

void VariableState::place(Device device) {
  if (placed && tensor.device() != device) {
    fail("a step on {} uses a variable of shape {} that lives on {}", device, tensor.shape(),
         tensor.device());
  }
  if (!placed) tensor = tensor.to(device);
  placed = true;
}

Variable::Variable(double number) : Variable(Tensor::full({}, number, DType::f64)) { state_->weak = true; }
Variable::Variable(const Tensor& initial)
    : state_(std::make_shared<VariableState>(VariableState{initial.clone()})) {}

Tensor Variable::tensor() const { return VariableState::of(*this).tensor; }
Shape Variable::shape() const { return tensor().shape(); }
DType Variable::dtype() const { return tensor().dtype(); }
void Variable::set(const Tensor& contents) const {
  if (detail::Trace::active())
    detail::fail("set: a step's function runs only while it is traced; use assign");
  if (const bool valid = !VariableState::of(*this).is_rate || contents.item() >= 0; !valid)
    fail("an optimizer's rate must be at least 0, not {}", contents.item());
  tensor().copy_from(contents);
}
void Variable::set(double number) const { set(Tensor::full(shape(), number, dtype())); }
void Variable::assign(Value value) const { detail::Trace::current().assign(*this, value); }

}  // namespace lamina
