#include <lamina/layers/basic.hpp>

namespace lamina {

Value detail::Dropout::operator()(Scope& self, Value x) const {
  if (!self.training() || rate == 0) return x;
  Shape draws = x.shape();
  for (int axis = 2; whole_channels && axis < draws.rank(); ++axis) draws[axis] = 1;
  return where(self.random().uniform(draws) >= rate, x * (rate < 1 ? 1 / (1 - rate) : 0), 0);
}

}  // namespace lamina
