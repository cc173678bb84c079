#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>

#include <lamina/graph/initializers.hpp>
#include <lamina/graph/invoke.hpp>
#include <lamina/graph/random.hpp>
#include <lamina/graph/value.hpp>
#include <lamina/graph/variable.hpp>

namespace lamina {

/// Dropout and batch norm behave differently in the two modes.
enum class Mode : std::uint8_t { train, eval };

namespace detail {
struct LayerNode;
struct ModelPass;
struct ModelState;

/// While alive, ops belong to the layer at `path`, for messages and profiles.
class Origin {
 public:
  explicit Origin(const std::string& path);
  /// The layer stays, and its ops form a block that the backward pass computes again.
  static Origin recomputed();
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  ~Origin();

  /// Throws `error` again, naming the innermost layer once.
  [[noreturn]] void blame(const Error& error) const;

 private:
  explicit Origin(int outer) : outer_(outer) {}

  int outer_;
};
}  // namespace detail

/// A layer's own part of a model: its parameters, its state and its sub-layers.
class Scope {
 public:
  /// A trained tensor. The model creates it when it is built; asking again gives the same one.
  Value parameter(std::string_view name, const Shape& shape, const Initializer& initializer);
  /// Makes `name` another path of the parameter that already exists at the model's `path`.
  Value tie(std::string_view name, std::string_view path);
  /// A tensor that is saved with the parameters but not trained, such as a running mean.
  Variable state(std::string_view name, const Tensor& initial);

  /// Runs `layer` one level down, or one for each part of a dotted name. Using a name twice shares its
  /// parameters.
  template <class Layer, class... Inputs>
  auto apply(std::string_view name, const Layer& layer, const Inputs&... inputs) {
    Scope inner = child(name, typeid(Layer));
    const detail::Origin origin(inner.path());
    try {
      if constexpr (std::is_void_v<decltype(layer(inner, inputs...))>) {
        layer(inner, inputs...);
      } else {
        auto result = layer(inner, inputs...);
        inner.note_outputs(result);
        return result;
      }
    } catch (const Error& error) {
      origin.blame(error);
    }
  }

  /// False in evaluation mode, and for a layer whose own state is frozen.
  bool training() const;
  /// That of the model.
  Precision precision() const;
  /// The dotted path of this layer, such as "3.body.0".
  const std::string& path() const;
  /// The model's random numbers, fixed by its seed.
  Random random() const;

 private:
  friend struct detail::ModelState;
  Scope(detail::LayerNode& node, detail::ModelPass& pass) : node_(&node), pass_(&pass) {}

  Scope child(std::string_view name, const std::type_info& type);
  // For `summary`.
  void note_outputs(Value output);
  template <class Result>
  void note_outputs(const Result& result) {
    if constexpr (std::is_same_v<Result, std::vector<Value>>) {
      for (const Value part : result) note_outputs(part);
    } else if constexpr (detail::TupleLike<Result>) {
      std::apply([this](const auto&... parts) { (this->note_outputs(parts), ...); }, result);
    }
  }

  detail::LayerNode* node_;
  detail::ModelPass* pass_;
};

}  // namespace lamina
