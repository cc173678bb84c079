#pragma once

// Layers made of layers. `a | b` is in <lamina/graph/network.hpp>.

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <lamina/graph/network.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/layers/basic.hpp>
#include <lamina/layers/linear.hpp>

namespace lamina {
namespace detail {
template <class Layer>
class Named;
template <class Body, class Shortcut>
struct Residual;
template <class... Parts>
struct Branches;
template <class Make>
struct Repeat;
template <class Function>
struct Lambda;
template <class Block>
struct Recomputed;
struct Tied;

/// A copy of a text that a constant can hold, so that one built at run time can't dangle.
template <std::size_t Capacity>
class Text {
 public:
  constexpr Text(std::string_view text, const char* too_long) : length_(text.size()) {
    if (length_ > Capacity) throw Error(too_long);
    for (std::size_t i = 0; i < length_; ++i) letters_[i] = text[i];
  }
  constexpr std::string_view view() const { return {letters_.data(), length_}; }

 private:
  std::array<char, Capacity> letters_{};
  std::size_t length_;
};

enum class Join : std::uint8_t { concat, sum, product };

/// One sample's shape once the branch `next` has joined those before it.
constexpr Shape joined(Join join, Shape before, const Shape& next) {
  if (join == Join::concat) {
    const bool fits = before.rank() > 0 && next.rank() > 0 && before.erased(0) == next.erased(0);
    require(fits, "concat", "the parts differ in more than their first axis", {"parts so far", before},
            {"next part", next});
    before[0] += next[0];
  } else {
    require(before == next, join == Join::sum ? "sum_of" : "product_of", "the parts give different shapes",
            {"parts so far", before}, {"next part", next});
  }
  return before;
}
Value joined(Join join, const std::vector<Value>& branches);

}  // namespace detail

template <class Layer>
class detail::Named {
 public:
  using NamesItself = void;

  constexpr Named(std::string_view name, const Layer& layer)
      : name_(name, "named: a name has at most 63 characters"), layer_(layer) {}

  constexpr std::string_view name() const { return name_.view(); }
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
  Text<63> name_;
  Layer layer_;
};

/// `layer` under `name`, in place of its number.
template <class Layer>
constexpr detail::Named<Layer> named(std::string_view name, const Layer& layer) {
  return {name, layer};
}

template <class Body, class Shortcut>
struct detail::Residual {
  Body body;
  Shortcut shortcut;

  static constexpr Shape join(const Shape& a, const Shape& b) {
    require(a == b, "residual", "the body and the shortcut give different shapes", {"body", a},
            {"shortcut", b});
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
template <class Body, class Shortcut = detail::Identity>
constexpr detail::Residual<Body, Shortcut> residual(const Body& body, const Shortcut& shortcut = {}) {
  return {body, shortcut};
}

template <class... Parts>
struct detail::Branches {
  Join join;
  std::tuple<Parts...> parts;

  constexpr Shape output(Shape in) const
    requires(Shaped<Parts> && ...)
  {
    const auto shapes =
        std::apply([&](const Parts&... part) { return std::array{part.output(in)...}; }, parts);
    Shape out = shapes[0];
    for (std::size_t i = 1; i < shapes.size(); ++i) out = joined(join, out, shapes[i]);
    return out;
  }
  Value operator()(Scope& self, Value x) const {
    Numbering numbering;
    const auto run = [&](const Parts&... part) {
      return std::vector<Value>{numbering.apply(self, part, x)...};
    };
    return joined(join, std::apply(run, parts));
  }
};

/// Runs every part on the same input and joins their channels (each sample's first axis).
template <class First, class... Rest>
constexpr detail::Branches<First, Rest...> concat(const First& first, const Rest&... rest) {
  return {detail::Join::concat, {first, rest...}};
}
/// Runs every part on the same input and adds their outputs, which must have one shape.
template <class First, class... Rest>
constexpr detail::Branches<First, Rest...> sum_of(const First& first, const Rest&... rest) {
  return {detail::Join::sum, {first, rest...}};
}
/// The same, but multiplies them.
template <class First, class... Rest>
constexpr detail::Branches<First, Rest...> product_of(const First& first, const Rest&... rest) {
  return {detail::Join::product, {first, rest...}};
}

template <class Make>
struct detail::Repeat {
  int count;
  Make make;

  constexpr Shape output(Shape in) const
    requires Shaped<std::invoke_result_t<const Make&, int>>
  {
    for (int i = 0; i < count; ++i) in = make(i).output(in);
    return in;
  }
  /// Every layer gets the `shared` inputs too, such as a padding mask.
  template <class... Shared>
  Value operator()(Scope& self, Value x, const Shared&... shared) const {
    for (int i = 0; i < count; ++i) x = self.apply(std::to_string(i), make(i), x, shared...);
    return x;
  }
};

namespace detail {
template <class Layer>
struct Always {
  Layer layer;
  constexpr const Layer& operator()(int /*index*/) const { return layer; }
};
}  // namespace detail

/// `count` layers in a row, each with parameters of its own: copies of `layer` or, if that is a function of
/// an int, `layer(0)`, `layer(1)` and so on.
template <class Layer>
constexpr auto repeat(int count, Layer layer) {
  if (count < 0) throw Error("repeat: the count can't be negative");
  if constexpr (std::is_invocable_v<const Layer&, int>) {
    return detail::Repeat<Layer>{count, layer};
  } else {
    return detail::Repeat<detail::Always<Layer>>{count, {layer}};
  }
}

template <class Function>
struct detail::Lambda {
  using IsLayer = void;
  Function function;

  template <class... Inputs>
  auto operator()([[maybe_unused]] Scope& self, const Inputs&... inputs) const {
    if constexpr (std::is_invocable_v<const Function&, Scope&, const Inputs&...>) {
      return function(self, inputs...);
    } else {
      return function(inputs...);
    }
  }
};

/// A layer from a function of `Value`s, with or without a `Scope&` in front.
template <class Function = Value (*)(Value)>
constexpr detail::Lambda<Function> as_layer(Function function) {
  return {std::move(function)};
}

template <class Block>
struct detail::Recomputed {
  using IsLayer = void;
  using Recomputes = void;
  Block block;

  constexpr Shape output(Shape in) const
    requires Shaped<Block>
  {
    return block.output(in);
  }
  template <class... Inputs>
  auto operator()(Scope& self, const Inputs&... inputs) const {
    const Origin origin = Origin::recomputed();
    return block(self, inputs...);
  }
};

/// `block`, whose inner values the backward pass computes again instead of keeping them, as with
/// `torch.utils.checkpoint`. It changes no path and no random draw.
template <class Block>
constexpr detail::Recomputed<Block> recomputed(const Block& block) {
  return {block};
}

/// Layers of any types in a row, for a network whose parts are chosen at run time.
class Sequential {
 public:
  /// Appends a layer from one `Value` to one.
  template <class Layer>
  Sequential& add(Layer layer) {
    parts_.emplace_back([layer = std::move(layer)](Scope& self, detail::Numbering& numbering, Value x) {
      return numbering.apply(self, layer, x);
    });
    return *this;
  }
  Value operator()(Scope& self, Value x) const;

 private:
  std::vector<std::function<Value(Scope&, detail::Numbering&, Value)>> parts_;
};

struct detail::Tied {
  Text<255> path;
  Linear layer;

  constexpr Shape output(Shape in) const { return layer.output(in); }
  Value operator()(Scope& self, Value x) const;
};
/// `layer`, whose weight is the earlier parameter at the model's `path`, such as an embedding's table.
constexpr detail::Tied tied(std::string_view path, const detail::Linear& layer) {
  return {{path, "tied: a path has at most 255 characters"}, layer};
}

}  // namespace lamina
