#pragma once

#include <array>
#include <concepts>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <lamina/graph/invoke.hpp>
#include <lamina/graph/scope.hpp>

namespace lamina {
namespace detail {
template <class First, class Second>
struct Chain;
}

/// The shape of one sample of a model's input, and whether it holds reals or indices.
struct Input {
  Shape shape;
  bool indices = false;

  constexpr Shape output() const { return shape; }
};

/// Starts a network: `input(1, 28, 28)` for reals, `input<int>(64)` for indices.
template <class T = float>
  requires std::is_arithmetic_v<T>
constexpr Input input(const Shape& shape) {
  return {shape, std::is_integral_v<T>};
}
template <class T = float, std::integral... Sizes>
constexpr Input input(Sizes... sizes) {
  return input<T>(Shape{static_cast<std::int64_t>(sizes)...});
}

/// The inputs of a model that has several.
template <std::same_as<Input>... Inputs>
constexpr std::array<Input, sizeof...(Inputs)> inputs(const Inputs&... each) {
  return {each...};
}

namespace detail {

/// A layer that can tell one sample's output shape, at compile time too.
template <class Layer>
concept Shaped = requires(const Layer& layer, Shape in) {
  { layer.output(in) } -> std::same_as<Shape>;
};

/// How many parts of a chain take a level. Taps don't, so that adding one changes no path.
template <class Layer>
constexpr int count_levels() {
  if constexpr (requires { typename Layer::Flattens; }) {
    return count_levels<decltype(Layer::first)>() + count_levels<decltype(Layer::second)>();
  } else if constexpr (requires { typename Layer::Recomputes; }) {
    return count_levels<decltype(Layer::block)>();
  } else {
    return requires { typename Layer::Unnumbered; } ? 0 : 1;
  }
}

/// Gives each part of a combinator its level: its number, or its own name.
class Numbering {
 public:
  template <class Layer, class... Inputs>
  auto apply(Scope& self, const Layer& layer, const Inputs&... inputs) {
    if constexpr (requires { typename Layer::NamesItself; }) {
      claim(std::string(layer.name()));
      return layer(self, inputs...);
    } else if constexpr (requires { typename Layer::Unnumbered; }) {
      return layer(self, inputs...);
    } else if constexpr (requires { typename Layer::Recomputes; }) {
      const Origin origin = Origin::recomputed();
      return apply(self, layer.block, inputs...);
    } else if constexpr (requires { typename Layer::Flattens; } && count_levels<Layer>() <= 1) {
      return run_flat(self, *this, layer, inputs...);
    } else {
      return self.apply(claim(std::to_string(taken_.size())), layer, inputs...);
    }
  }

 private:
  std::string claim(std::string name);

  std::set<std::string> taken_;
};

struct NoNumbering {
  template <class Layer, class... Inputs>
  static auto apply(Scope& self, const Layer& layer, const Inputs&... inputs) {
    return layer(self, inputs...);
  }
};

/// Runs a layer as the next part of a chain, or a chain as the next parts.
template <class Levels, class Layer, class... Inputs>
auto run_flat(Scope& self, Levels& numbering, const Layer& layer, const Inputs&... inputs) {
  if constexpr (requires { typename Layer::Flattens; }) {
    if constexpr (std::is_same_v<decltype(run_flat(self, numbering, layer.first, inputs...)), Value>) {
      return run_flat(self, numbering, layer.second, run_flat(self, numbering, layer.first, inputs...));
    } else {
      return spread([&](const auto&... middle) { return run_flat(self, numbering, layer.second, middle...); },
                    run_flat(self, numbering, layer.first, inputs...));
    }
  } else if constexpr (requires { typename Layer::Recomputes; }) {
    const Origin origin = Origin::recomputed();
    return run_flat(self, numbering, layer.block, inputs...);
  } else {
    return numbering.apply(self, layer, inputs...);
  }
}

template <class T>
concept Operand = std::is_class_v<T> && !std::is_convertible_v<T, Value> && !std::is_same_v<T, Input> &&
                  !requires { typename T::IsNetwork; };

/// Keeps `|` away from other libraries' types: what it joins can be called as a layer.
template <class T>
concept LayerLike =
    Operand<T> &&
    (requires { typename T::Flattens; } || requires { typename T::NamesItself; } || requires { typename T::IsLayer; } || Shaped<T> ||
     requires { &T::operator(); } || std::is_invocable_v<const T&, Scope&, Value>);

}  // namespace detail

/// Two layers in a row. Nested pairs compile far faster than one flat tuple.
template <class First, class Second>
struct detail::Chain {
  using Flattens = void;
  First first;
  Second second;

  constexpr Shape output(Shape in) const
    requires Shaped<First> && Shaped<Second>
  {
    return second.output(first.output(in));
  }
  template <class... Inputs>
  auto operator()(Scope& self, const Inputs&... inputs) const {
    // One layer with taps is still that one layer.
    std::conditional_t<count_levels<Chain>() == 1, NoNumbering, Numbering> numbering;
    return run_flat(self, numbering, *this, inputs...);
  }
};

/// An input and the layers that follow it: all that a `Model` needs.
template <class Layers>
struct Network {
  using IsNetwork = void;  // not for users
  Input input;
  Layers layers;
  /// Not for users: the output shape so far, tracked in constant expressions so that each layer is checked
  /// once.
  std::optional<Shape> checked = std::nullopt;

  /// The shape of one sample of the output.
  constexpr Shape output() const
    requires detail::Shaped<Layers>
  {
    return checked ? *checked : layers.output(input.shape);
  }
};

namespace detail {

/// At run time the model checks shapes instead, since it knows each layer's path.
template <class Layer>
constexpr std::optional<Shape> check_early(const Layer& layer, const std::optional<Shape>& in) {
  if constexpr (Shaped<Layer>) {
    if (std::is_constant_evaluated() && in) return layer.output(*in);
  }
  return std::nullopt;
}

}  // namespace detail

/// Feeds the output of `first` to `second`.
template <detail::LayerLike First, detail::LayerLike Second>
constexpr detail::Chain<First, Second> operator|(const First& first, const Second& second) {
  return {first, second};
}
template <detail::LayerLike Layer>
constexpr Network<Layer> operator|(const Input& in, const Layer& layer) {
  return {in, layer, detail::check_early(layer, in.shape)};
}
template <class Layers, detail::LayerLike Layer>
constexpr Network<detail::Chain<Layers, Layer>> operator|(const Network<Layers>& network,
                                                          const Layer& layer) {
  return {network.input, {network.layers, layer}, detail::check_early(layer, network.checked)};
}

namespace detail {
using lamina::operator|;  // so that it is found for the built-in layers without `using namespace`
}

}  // namespace lamina
