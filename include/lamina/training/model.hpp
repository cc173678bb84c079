#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lamina/core/lifetime.hpp>
#include <lamina/graph/network.hpp>

namespace lamina {

/// For `Model`.
struct ModelOptions {
  /// By default the GPU where there is one.
  std::optional<Device> device = std::nullopt;
  Precision precision = Precision::f32;
  /// Fixes the initial weights, dropout and `fit`'s shuffling. By default the next of a fixed sequence.
  std::optional<std::uint64_t> seed = std::nullopt;
};

/// A parameter or a state, with a path such as "0.weight".
struct NamedVariable {
  std::string path;
  Variable variable;
};

/// For `Model::load`.
struct LoadOptions {
  /// Loads what fits and skips the rest, as fine-tuning with a new head needs. Something must fit.
  bool partial = false;
  /// Turns a key of the file into a path of the model. An empty result drops the key.
  std::function<std::string(const std::string&)> rename = nullptr;
  /// Whether the file holds the transpose of the matrix under this key.
  std::function<bool(const std::string&)> transpose = nullptr;
  /// The paths that share out the rows under this key, after any transposing. Without any, `rename` decides.
  std::function<std::vector<std::string>(const std::string&)> split = nullptr;
};

/// How `Model::save` stores real parameters: as they are, or in 16 bits.
enum class SavedType : std::uint8_t { own, bf16, f16 };

/// For `Model::save`.
struct SaveOptions {
  SavedType type = SavedType::own;
  /// Writes a tied parameter under its first path only.
  bool tied_once = false;
};

/// What a partial load left out.
struct Skipped {
  /// Paths of the model that the file lacks. They keep their values.
  std::vector<std::string> missing = {};
  /// Keys of the file, after renaming, that the model lacks.
  std::vector<std::string> extra = {};
  /// Paths whose shape in the file is another. They keep their values.
  std::vector<std::string> misshapen = {};
};

/// A file that a model is built from. Only the parameters that it lacks are initialised.
struct Pretrained {
  std::filesystem::path path;
  LoadOptions options = {};
  /// Where to note what a partial load left out.
  Skipped* skipped = nullptr;
};

namespace detail {
struct ModelState;
using Forward = std::function<std::vector<Value>(Scope&, const std::vector<Value>&)>;

template <class Layers>
Forward forward_of(const Network<Layers>& network) {
  return [layers = network.layers](Scope& self, const std::vector<Value>& in) {
    Numbering numbering;
    return collect([&] { return run_flat(self, numbering, layers, in[0]); });
  };
}
template <std::size_t Count, class Layer>
Forward forward_of(Layer layer) {
  return [layer = std::move(layer)](Scope& self, const std::vector<Value>& in) {
    return invoke_with<Count>(layer, in, self);
  };
}
}  // namespace detail

/// A network brought to life: a tree that mirrors its combinators, each node owning its buffers. It is
/// move-only. A step that captured it survives a move, for as long as the old object exists.
class Model {
 public:
  /// Creates the parameters. Throws, naming the layer, if the shapes don't fit.
  template <class Layers>
  explicit Model(const Network<Layers>& network, const ModelOptions& options = {},
                 const std::optional<Pretrained>& weights = std::nullopt)
      : Model(options, {network.input}, detail::forward_of(network), weights) {}
  /// A model of any layer or function `(Scope&, Value...)`, with one value for each of `inputs(...)`.
  template <std::size_t Count, class Layer>
  Model(const std::array<Input, Count>& inputs, Layer layer, const ModelOptions& options = {},
        const std::optional<Pretrained>& weights = std::nullopt)
      : Model(options, {inputs.begin(), inputs.end()}, detail::forward_of<Count>(std::move(layer)), weights) {
  }

  /// Inside a step: the output for a batch of each input, in training mode unless `Mode::eval` follows.
  template <class... Arguments>
  Value operator()(const Arguments&... arguments) const {
    std::vector<Value> values;
    Mode mode = Mode::train;
    (take(arguments, values, mode), ...);
    return only(outputs(values, mode));
  }
  /// The same for a model with several outputs.
  std::vector<Value> outputs(const std::vector<Value>& inputs, Mode mode = Mode::train) const;

  /// The output for a batch of each input, in evaluation mode, on the model's device.
  template <std::convertible_to<Tensor>... Tensors>
  Tensor predict(const Tensors&... inputs) const {
    return only(predict_outputs({Tensor(inputs)...}));
  }
  /// The same for a model with several outputs.
  std::vector<Tensor> predict_outputs(const std::vector<Tensor>& inputs) const;
  /// `predict` into a tensor of the output's shape and type, on any device. Given the model's own types, a
  /// warm call on the CPU allocates nothing.
  template <std::same_as<Tensor>... Tensors>
  void predict_into(const Tensor& output, const Tensors&... inputs) const {
    predict_outputs_into({&output, 1}, std::array{inputs...});
  }
  void predict_outputs_into(std::span<const Tensor> outputs, std::span<const Tensor> inputs) const;

  Device device() const;
  Precision precision() const;
  /// The inputs that the model was built for.
  std::vector<Input> inputs() const;
  /// The parameter or state at `path`, such as "0.weight" or "1.running_mean".
  Variable parameter(std::string_view path) const;
  /// The trained parameters in order of creation, each once.
  std::vector<NamedVariable> parameters() const;
  /// What `save` writes: parameters and state under all of their paths, like PyTorch's `state_dict`.
  std::vector<NamedVariable> state() const;

  /// Stops training the parameter, state or layer at `path`, by default the whole model, from the next
  /// call of any step on. Gradients still flow through it. A tied parameter is one parameter: the latest
  /// call that reaches it, by any of its paths, decides.
  void freeze(std::string_view path = {});
  void unfreeze(std::string_view path = {});
  /// The same for the parameters and state that `chosen` accepts.
  template <std::predicate<const NamedVariable&> Chosen>
  void freeze(const Chosen& chosen) {
    set_frozen(chosen, true);
  }
  template <std::predicate<const NamedVariable&> Chosen>
  void unfreeze(const Chosen& chosen) {
    set_frozen(chosen, false);
  }

  /// Gives the parameter at `path`, or all of the layer there, the values that `initializer` would have
  /// given when the model was built. If it throws, nothing changes.
  void initialize(std::string_view path, const Initializer& initializer);
  /// The same for the parameters that `chosen` accepts.
  void initialize(const std::function<bool(const NamedVariable&)>& chosen, const Initializer& initializer);

  /// Takes the parameters and state of `source`, between steps or inside one. If the two differ in a path
  /// or a shape it throws and changes nothing.
  void copy_from(const Model& source);
  /// The same, but only `share` of the way: own * (1 - `share`) + source * `share`. Integers are copied.
  void blend_from(const Model& source, double share);

  /// Text that is saved and loaded with the weights, such as class names and preprocessing.
  std::map<std::string, std::string>& metadata();
  const std::map<std::string, std::string>& metadata() const;

  /// Writes safetensors with PyTorch's names and layouts, and the metadata.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  /// Reads such a file. If any key is missing, extra or misshapen it throws and changes nothing. The file's
  /// metadata overwrites the model's entry by entry, unless a partial load left part of the model out.
  Skipped load(const std::filesystem::path& path, const LoadOptions& options = {});

 private:
  friend struct detail::ModelState;
  friend Model quantize(const Model& model);
  Model(const ModelOptions& options, std::vector<Input> inputs, detail::Forward forward,
        const std::optional<Pretrained>& weights = std::nullopt);
  explicit Model(std::shared_ptr<detail::ModelState> state);
  void set_frozen(const std::function<bool(const NamedVariable&)>& chosen, bool frozen);
  detail::ModelState& self() const { return state_.get("Model"); }

  static void take(Value value, std::vector<Value>& values, Mode& /*mode*/) { values.push_back(value); }
  static void take(Mode given, std::vector<Value>& /*values*/, Mode& mode) { mode = given; }
  static void take(const Tensor&, std::vector<Value>&, Mode&) = delete;  // for a Tensor, call predict
  static void check_one_output(std::size_t count);
  template <class T>
  static T only(const std::vector<T>& outputs) {
    check_one_output(outputs.size());
    return outputs[0];
  }

  detail::Owner<detail::ModelState> state_;
};

/// A copy of a trained model whose linear layers have 8-bit weights and sum in integers. It only predicts.
Model quantize(const Model& model);
/// Adds each `lora` adapter to its layer's weight, and zeroes its "lora_B.weight", so that predictions stay.
void merge_adapters(Model& model);

}  // namespace lamina
