#include <lamina/layers/pooling.hpp>

#include "layers/channels.hpp"

namespace lamina {

Value MaxPool2d::operator()(Scope& /*self*/, Value x) const {
  output(x.shape().erased(0));
  return max_pool(x, kernel, options);
}

Value GlobalAvgPool::operator()(Scope& /*self*/, Value x) const {
  output(x.shape().erased(0));
  return mean(x, detail::spatial_axes(x));
}

}  // namespace lamina
