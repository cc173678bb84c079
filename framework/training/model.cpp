#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>

#include <lamina/files/safetensors.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/primitives.hpp"
#include "framework/training/model_state.hpp"

namespace lamina {
namespace detail {
namespace {

std::int64_t next_default_seed() {
  static std::atomic<std::int64_t> drawn = 0;
  return fn::mix(0x4c616d696e61, drawn++);
}

Tensor key_tensor(std::int64_t key) { return {Shape{}, std::vector{key}}; }

void list_entries(const LayerNode& node, bool trained_only, std::vector<NamedVariable>& list) {
  for (const auto& [name, variable, trained] : node.entries) {
    const bool wanted =
        !trained_only || (trained && std::ranges::count(list, variable, &NamedVariable::variable) == 0);
    if (wanted) list.push_back({node.path_of(name), variable});
  }
  for (const LayerNode& child : node.children) list_entries(child, trained_only, list);
}

/// Sets the trace's precision for the length of one model's pass.
class PrecisionScope {
 public:
  explicit PrecisionScope(Precision precision)
      : outer_(std::exchange(Trace::current().precision, precision)) {}
  PrecisionScope(const PrecisionScope&) = delete;
  PrecisionScope& operator=(const PrecisionScope&) = delete;
  ~PrecisionScope() { Trace::current().precision = outer_; }

 private:
  Precision outer_;
};

}  // namespace

ModelState::ModelState(const ModelOptions& options, std::vector<Input> inputs, Forward forward)
    : device(options.device ? *options.device : Device::best()),
      precision(options.precision),
      seed(options.seed ? fn::mix(static_cast<std::int64_t>(*options.seed), 0) : next_default_seed()),
      inputs(std::move(inputs)),
      forward(std::move(forward)),
      random_key(VariableState::adopt(key_tensor(seed).to(device))),
      prediction([this](const std::vector<Value>& values) { return run(values, Mode::eval); }) {
  // Both modes, since a layer may have parameters that only one of them uses.
  for (const Mode mode : {Mode::train, Mode::eval}) {
    Trace trace;
    std::vector<Value> samples;
    for (const Input& input : this->inputs) {
      if (std::ranges::any_of(input.shape, [](std::int64_t size) { return size < 1; })) {
        fail("input: every size must be positive, but the shape is {}", input.shape);
      }
      const DType dtype = input.indices ? DType::i32 : weight_type(precision);
      samples.push_back(trace.add({Op::argument, dtype, input.shape.inserted(0, 2), {}, Position{0}}));
    }
    run(samples, mode, true);
  }
}

std::vector<Value> ModelState::run(const std::vector<Value>& values, Mode mode, bool building) {
  if (values.size() != inputs.size())
    fail("the model takes {} input(s), but was given {}", inputs.size(), values.size());
  const std::scoped_lock lock(tracing);
  Trace::current().meet(device, weight_type(precision));
  std::vector<Value> converted;
  for (const Input& input : inputs) {
    const Value x = values[converted.size()];
    if (x.shape().rank() == 0) fail("the model takes a batch of samples {}, but got a scalar", input.shape);
    if (x.shape()[0] != values[0].shape()[0])
      fail("the model's inputs must have one batch size, but are {} and {}", values[0].shape(), x.shape());
    if (input.indices && is_real(x.dtype()))
      fail("the model's input takes indices, but was given {}", x.dtype());
    converted.push_back(input.indices ? x : cast(x, weight_type(precision)));
  }
  const PrecisionScope scoped(precision);
  ModelPass pass{root, device, precision, seed, random_key, mode, building};
  Scope scope(root, pass);
  std::vector<Value> outputs = forward(scope, converted);
  for (Value& output : outputs) output = widened(output);
  return outputs;
}

std::uint64_t ModelState::draw_seed() const {
  const std::int64_t key = fn::mix(random_key.to_vector<std::int64_t>()[0], 0);
  random_key.set(key_tensor(key));
  return key;
}

}  // namespace detail

using detail::fail;

Model::Model(const ModelOptions& options, std::vector<Input> inputs, detail::Forward forward)
    : owned_(std::make_shared<detail::ModelState>(options, std::move(inputs), std::move(forward))),
      state_(owned_) {}

Model::Model(Model&& other) noexcept : owned_(std::move(other.owned_)), state_(owned_) {}

Model& Model::operator=(Model&& other) noexcept {
  owned_ = std::move(other.owned_);
  state_ = owned_;
  return *this;
}

Model::~Model() = default;

detail::ModelState& Model::self() const {
  const std::shared_ptr<detail::ModelState> state = state_.lock();
  if (!state) fail("this model was moved into one that has since been destroyed");
  return *state;
}

void Model::check_one_output(std::size_t count) {
  if (count != 1) fail("the model has {} outputs; use outputs() or predict_outputs()", count);
}

std::vector<Value> Model::outputs(const std::vector<Value>& inputs, Mode mode) const {
  return self().run(inputs, mode);
}

std::vector<Tensor> Model::predict_outputs(const std::vector<Tensor>& inputs) const {
  const Results results = self().prediction(inputs);
  return {results.begin(), results.end()};
}

Device Model::device() const { return self().device; }
Precision Model::precision() const { return self().precision; }
std::vector<Input> Model::inputs() const { return self().inputs; }

Variable Model::parameter(std::string_view path) const {
  const detail::LayerNode::Entry* entry = self().root.find(path);
  if (entry != nullptr) return entry->variable;
  std::vector<std::string> paths;
  for (const NamedVariable& named : state()) paths.push_back(named.path);
  fail("the model has no parameter \"{}\"; it has {}", path, fmt::join(paths, ", "));
}

std::vector<NamedVariable> Model::parameters() const {
  std::vector<NamedVariable> list;
  detail::list_entries(self().root, true, list);
  return list;
}

std::vector<NamedVariable> Model::state() const {
  std::vector<NamedVariable> list;
  detail::list_entries(self().root, false, list);
  return list;
}

void Model::save(const std::filesystem::path& path) const {
  TensorFile file{.metadata = {{"format", "pt"}}};
  for (const auto& [name, variable] : state()) file.tensors.emplace(name, variable.tensor());
  write_safetensors(path, file);
}

void Model::load(const std::filesystem::path& path) {
  const TensorFile file = read_safetensors(path);
  const std::vector<NamedVariable> targets = state();
  std::vector<std::string> faults;
  for (const auto& [name, variable] : targets) {
    const auto found = file.tensors.find(name);
    if (found == file.tensors.end()) {
      faults.push_back(fmt::format("\"{}\" is missing", name));
    } else if (found->second.shape() != variable.shape()) {
      faults.push_back(
          fmt::format("\"{}\" is {}, but the model's is {}", name, found->second.shape(), variable.shape()));
    }
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (self().root.find(name) == nullptr) faults.push_back(fmt::format("\"{}\" isn't in the model", name));
  }
  if (!faults.empty()) fail("{} doesn't fit the model: {}", path.string(), fmt::join(faults, "; "));
  for (const auto& [name, variable] : targets) variable.set(file.tensors.at(name));
}

}  // namespace lamina
