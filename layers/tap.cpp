#include <lamina/layers/tap.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {

detail::Tap::Tap(Callback callback) : callback_(std::make_shared<const Callback>(std::move(callback))) {
  if (!*callback_) detail::fail("tap: the callback is an empty function");
}

Value detail::Tap::operator()(Scope& /*self*/, Value x) const {
  const auto receive = [callback = callback_](const std::vector<Tensor>& values) {
    (*callback)({values[0], {values.begin() + 1, values.end()}});
  };
  std::vector<detail::Outfeed>& outfeeds = detail::Trace::current().step.outfeeds;
  outfeeds.push_back({receive, {detail::widened(x)}});
  const auto backward = [own = outfeeds.size() - 1](Value g, Value, int) {
    detail::Trace::current().step.outfeeds[own].values.push_back(detail::widened(g));
    return g;
  };
  return detail::elementwise(detail::Fn::cast, x.dtype(), {x}, backward);
}

detail::Tap tap(std::function<void(const Tapped&)> callback) { return detail::Tap(std::move(callback)); }

}  // namespace lamina
