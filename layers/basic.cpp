#include <lamina/layers/basic.hpp>

namespace lamina {

Value Flatten::operator()(Scope& /*self*/, Value x) const { return reshape(x, {x.shape()[0], -1}); }

Value Dropout::operator()(Scope& self, Value x) const {
  if (!self.training() || rate == 0) return x;
  return where(self.rand(x.shape()) >= rate, x * (rate < 1 ? 1 / (1 - rate) : 0), 0);
}

}  // namespace lamina
