#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <lamina/plan/step.hpp>
#include <lamina/training/model.hpp>

#include "framework/graph/layer_tree.hpp"

namespace lamina::detail {

struct ModelState : std::enable_shared_from_this<ModelState> {
  /// It has no parameters until it is built.
  ModelState(const ModelOptions& options, std::vector<Input> inputs, Forward forward);
  static ModelState& of(const Model& model) { return model.self(); }
  /// A model whose number of inputs is only known at run time.
  static Model make(const ModelOptions& options, std::vector<Input> inputs, Forward forward) {
    return {options, std::move(inputs), std::move(forward)};
  }

  /// Creates the parameters that are missing, and initialises those that `draws` accepts.
  void build(const Draws& draws);
  /// Gives the weights of linear layers bytes and scales, still to be filled.
  void make_quantized();

  std::vector<Value> run(const std::vector<Value>& values, Mode mode, const Draws* building = nullptr);
  /// Inside a trace: arguments that stand for `batch` samples of each input.
  std::vector<Value> placeholders(std::int64_t batch) const;
  /// Parameters and state under all their paths, or else each parameter once.
  std::vector<NamedVariable> entries(bool trained_only) const;
  /// A seed for the host's own use, taken from the model's random sequence.
  std::uint64_t draw_seed() const;

  Device device;
  Precision precision;
  std::int64_t seed;
  std::vector<Input> inputs;
  Forward forward;
  LayerNode root;
  Variable random_key;
  std::map<std::string, std::string> metadata;
  bool quantized = false;
  /// Held while tracing, which may add empty nodes to the tree.
  std::recursive_mutex tracing;
  Step prediction;
  /// Made by the first `blend_from` between steps.
  std::optional<Step> blending;
};

/// Builds a new `model` around the values in a file.
void build_pretrained(Model& model, const Pretrained& weights);

}  // namespace lamina::detail
