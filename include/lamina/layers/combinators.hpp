#pragma once

// Layers made of layers. `a | b` is in <lamina/graph/network.hpp>.

#include <array>
#include <string_view>
#include <tuple>

#include <lamina/graph/network.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/layers/basic.hpp>

namespace lamina {

template <class Layer>
class Named {
 public:
  using NamesItself = void;
  static constexpr std::size_t max_length = 63;

  constexpr Named(std::string_view name, const Layer& layer) : length_(name.size()), layer_(layer) {
    if (length_ > max_length) throw Error("named: a name has at most 63 characters");
    for (std::size_t i = 0; i < length_; ++i) name_[i] = name[i];
  }

  constexpr std::string_view name() const { return {name_.data(), length_}; }
  constexpr Shape output(Shape in) const
    requires Shaped<Layer>
  {
    return layer_.output(in);
  }
  template <class... Inputs>
  auto operator()(Scope& self, const Inputs&... inputs) const {
    return self.apply(name(), layer_, inputs...);
  }

 private:
  // A copy, so that a name built at run time can't dangle.
  std::array<char, max_length> name_{};
  std::size_t length_;
  Layer layer_;
};

/// `layer` under `name`, in place of its number.
template <class Layer>
constexpr Named<Layer> named(std::string_view name, const Layer& layer) {
  return {name, layer};
}

template <class Body, class Shortcut>
struct Residual {
  Body body;
  Shortcut shortcut;

  static constexpr Shape join(const Shape& a, const Shape& b) {
    detail::require(a == b, "residual", "the body and the shortcut give different shapes", a, b);
    return a;
  }
  constexpr Shape output(Shape in) const
    requires Shaped<Body> && Shaped<Shortcut>
  {
    return join(body.output(in), shortcut.output(in));
  }
  Value operator()(Scope& self, Value x) const {
    const Value a = self.apply("body", body, x);
    const Value b = self.apply("shortcut", shortcut, x);
    join(a.shape().erased(0), b.shape().erased(0));
    return a + b;
  }
};

/// `body(x) + shortcut(x)`; without a shortcut, `body(x) + x`.
template <class Body, class Shortcut = Identity>
constexpr Residual<Body, Shortcut> residual(const Body& body, const Shortcut& shortcut = {}) {
  return {body, shortcut};
}

template <class... Parts>
struct Concat {
  std::tuple<Parts...> parts;

  static constexpr Shape join(const std::array<Shape, sizeof...(Parts)>& shapes) {
    Shape out = shapes[0];
    for (std::size_t i = 1; i < shapes.size(); ++i) {
      const bool fits = out.rank() > 0 && shapes[i].rank() > 0 && out.erased(0) == shapes[i].erased(0);
      detail::require(fits, "concat", "the parts differ in more than their first axis", shapes[0], shapes[i]);
      out[0] += shapes[i][0];
    }
    return out;
  }
  constexpr Shape output(Shape in) const
    requires(Shaped<Parts> && ...)
  {
    return std::apply([&](const Parts&... part) { return join({part.output(in)...}); }, parts);
  }
  Value operator()(Scope& self, Value x) const {
    detail::Numbering numbering;
    const auto run = [&](const Parts&... part) {
      return std::vector<Value>{numbering.apply(self, part, x)...};
    };
    const std::vector<Value> outputs = std::apply(run, parts);
    std::array<Shape, sizeof...(Parts)> shapes;
    for (std::size_t i = 0; i < shapes.size(); ++i) shapes[i] = outputs[i].shape().erased(0);
    join(shapes);
    return cat(outputs, 1);
  }
};

/// Runs every part on the same input and joins their channels (each sample's first axis).
template <class First, class... Rest>
constexpr Concat<First, Rest...> concat(const First& first, const Rest&... rest) {
  return {{first, rest...}};
}

template <class Layer>
struct Repeat {
  int count;
  Layer layer;

  constexpr Shape output(Shape in) const
    requires Shaped<Layer>
  {
    for (int i = 0; i < count; ++i) in = layer.output(in);
    return in;
  }
  Value operator()(Scope& self, Value x) const {
    for (int i = 0; i < count; ++i) x = self.apply(std::to_string(i), layer, x);
    return x;
  }
};

/// `layer` `count` times in a row, each with parameters of its own.
template <class Layer>
constexpr Repeat<Layer> repeat(int count, const Layer& layer) {
  if (count < 0) throw Error("repeat: the count can't be negative");
  return {count, layer};
}

}  // namespace lamina
