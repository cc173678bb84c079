#include <lamina/layers/combinators.hpp>

namespace lamina {

Value detail::joined(Join join, const std::vector<Value>& branches) {
  Value result = branches[0];
  Shape shape = result.shape().erased(0);
  for (std::size_t i = 1; i < branches.size(); ++i) {
    shape = joined(join, shape, branches[i].shape().erased(0));
    if (join != Join::concat) result = join == Join::sum ? result + branches[i] : result * branches[i];
  }
  return join == Join::concat ? cat(branches, 1) : result;
}

Value Sequential::operator()(Scope& self, Value x) const {
  detail::Numbering numbering;
  for (const auto& part : parts_) x = part(self, numbering, x);
  return x;
}

Value detail::Tied::operator()(Scope& self, Value x) const {
  self.tie("weight", path.view());
  return layer(self, x);
}

}  // namespace lamina
