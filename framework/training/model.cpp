#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>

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

/// Whether `path` is `outer` or lies below it.
bool is_within(std::string_view path, std::string_view outer) {
  return outer.empty() || path == outer || (path.starts_with(outer) && path[outer.size()] == '.');
}

void check_path(ModelState& model, std::string_view path) {
  const std::scoped_lock lock(model.tracing);
  std::vector<std::string> paths;
  model.root.visit([&](const LayerNode& node) {
    if (!node.path.empty()) paths.push_back(node.path);
    for (const LayerNode::Entry& entry : node.entries) paths.push_back(node.path_of(entry.name));
  });
  if (!path.empty() && std::ranges::count(paths, path) == 0)
    fail("the model has nothing at \"{}\"; it has {}", path, fmt::join(paths, ", "));
}

void check_between_steps(const char* what) {
  if (Trace::active())
    fail("{}: call it between steps; a step's function runs only while it is traced", what);
}

auto within(std::string_view path) {
  return [path](const NamedVariable& named) { return is_within(named.path, path); };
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
      random_key(VariableState::adopt(scalar_tensor(seed).to(device))),
      prediction([this](const std::vector<Value>& values) { return run(values, Mode::eval); }) {
  for (const Input& input : this->inputs) {
    if (std::ranges::any_of(input.shape, [](std::int64_t size) { return size < 1; })) {
      fail("input: every size must be positive, but the shape is {}", input.shape);
    }
  }
}

void ModelState::build(const Draws& draws) {
  // Both modes, since a layer may have parameters that only one of them uses.
  for (const Mode mode : {Mode::train, Mode::eval}) {
    const Trace trace;
    run(placeholders(2), mode, &draws);
  }
  for (const auto& [path, variable] : entries(true)) VariableState::of(variable).model = weak_from_this();
}

std::vector<Value> ModelState::placeholders(std::int64_t batch) const {
  std::vector<Value> samples;
  for (const Input& input : inputs) {
    const DType dtype = input.indices ? DType::i32 : weight_type(precision);
    samples.push_back(
        Trace::current().add({Op::argument, dtype, input.shape.inserted(0, batch), {}, Position{0}}));
  }
  return samples;
}

std::vector<Value> ModelState::run(const std::vector<Value>& values, Mode mode, const Draws* building) {
  if (values.size() != inputs.size())
    fail("the model takes {} input(s), but was given {}", inputs.size(), values.size());
  if (quantized && mode == Mode::train)
    fail(
        "a quantised model only predicts: call it with Mode::eval, and train the model that it was made "
        "from");
  const std::scoped_lock lock(tracing);
  StepContext& step = Trace::current().step;
  if (step.device && *step.device != device)
    fail("a step runs on one device, but this one uses {} and {}", *step.device, device);
  step.device = device;
  step.has_f16 = step.has_f16 || precision == Precision::f16;
  step.real = std::max(step.real.value_or(DType::f32), weight_type(precision));
  std::vector<Value> converted;
  for (const Input& input : inputs) {
    const Value x = values[converted.size()];
    if (x.shape().rank() == 0) fail("the model takes a batch of samples {}, but got a scalar", input.shape);
    if (x.shape()[0] != values[0].shape()[0])
      fail("the model's inputs must have one batch size, but input 0 is {} and input {} is {}",
           values[0].shape(), converted.size(), x.shape());
    if (input.indices && is_real(x.dtype()))
      fail("the model's input takes indices or booleans, but was given {}", x.dtype());
    converted.push_back(input.indices ? x : cast(x, weight_type(precision)));
    if (!input.indices && !is_real(x.dtype())) step.made_real.insert(Trace::current().id(converted.back()));
    step.batches.push_back({converted.back()});
  }
  if (mode == Mode::train) step.wants_ranks = true;
  const PrecisionScope scoped(precision);
  ModelPass pass{root, device, precision, seed, random_key, mode, building};
  Scope scope(root, pass);
  try {
    std::vector<Value> outputs = forward(scope, converted);
    for (Value& output : outputs) output = widened(output);
    return outputs;
  } catch (const Error& error) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (values[i].shape().erased(0) == inputs[i].shape) continue;
      fail("the model was built for a batch axis and then {}, but got {}: {}", inputs[i].shape,
           values[i].shape(), error.what());
    }
    throw;
  }
}

std::vector<NamedVariable> ModelState::entries(bool trained_only) const {
  std::vector<NamedVariable> list;
  VariableSet seen;
  root.visit([&](const LayerNode& node) {
    for (const LayerNode::Entry& entry : node.entries) {
      if (!trained_only || (entry.trained && seen.insert(entry.variable)))
        list.push_back({node.path_of(entry.name), entry.variable});
    }
  });
  return list;
}

std::uint64_t ModelState::draw_seed() const {
  const std::int64_t key = fn::mix(random_key.to_vector<std::int64_t>()[0], 0);
  random_key.set(scalar_tensor(key));
  return key;
}

}  // namespace detail

using detail::fail;

Model::Model(std::shared_ptr<detail::ModelState> state) : state_(std::move(state)) {}

Model::Model(const ModelOptions& options, std::vector<Input> inputs, detail::Forward forward,
             const std::optional<Pretrained>& weights)
    : Model(std::make_shared<detail::ModelState>(options, std::move(inputs), std::move(forward))) {
  weights ? detail::build_pretrained(*this, *weights) : self().build([](const Variable&) { return true; });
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

void Model::predict_outputs_into(std::span<const Tensor> outputs, std::span<const Tensor> inputs) const {
  if (outputs.empty()) fail("predict_outputs_into: was given no tensor for the outputs");
  detail::run_into(self().prediction, outputs, inputs);
}

Device Model::device() const { return self().device; }
Precision Model::precision() const { return self().precision; }
std::vector<Input> Model::inputs() const { return self().inputs; }
std::map<std::string, std::string>& Model::metadata() { return self().metadata; }
const std::map<std::string, std::string>& Model::metadata() const { return self().metadata; }

Variable Model::parameter(std::string_view path) const {
  const detail::LayerNode::Entry* entry = self().root.find(path);
  if (entry != nullptr) return entry->variable;
  std::vector<std::string> paths;
  for (const NamedVariable& named : state()) paths.push_back(named.path);
  fail("the model has no parameter \"{}\"; it has {}", path, fmt::join(paths, ", "));
}

std::vector<NamedVariable> Model::parameters() const { return self().entries(true); }

std::vector<NamedVariable> Model::state() const { return self().entries(false); }

void Model::set_frozen(const std::function<bool(const NamedVariable&)>& chosen, bool frozen) {
  detail::check_between_steps(frozen ? "freeze" : "unfreeze");
  std::vector<NamedVariable> found = state();
  std::erase_if(found, std::not_fn(chosen));
  for (const auto& [path, variable] : found) detail::VariableState::of(variable).frozen = frozen;
}

void Model::freeze(std::string_view path) { detail::check_path(self(), path), freeze(detail::within(path)); }
void Model::unfreeze(std::string_view path) {
  detail::check_path(self(), path), unfreeze(detail::within(path));
}

void Model::initialize(std::string_view path, const Initializer& initializer) {
  detail::check_path(self(), path);
  initialize(detail::within(path), initializer);
}

void Model::initialize(const std::function<bool(const NamedVariable&)>& chosen,
                       const Initializer& initializer) {
  detail::check_between_steps("initialize");
  if (self().quantized) fail("initialize: a quantised model only predicts");
  if (!chosen) fail("initialize: was given an empty function");
  std::vector<std::pair<Variable, Tensor>> drawn;
  for (const NamedVariable& named : state()) {
    const detail::LayerNode::Entry& entry = *self().root.find(named.path);
    if (!entry.trained || !chosen(named)) continue;
    try {
      drawn.emplace_back(entry.variable, detail::draw(initializer, entry.variable.shape(), entry.seed));
    } catch (const Error& error) {
      fail("initialize \"{}\": {}", named.path, error.what());
    }
  }
  if (drawn.empty()) fail("initialize: no parameter was chosen");
  for (const auto& [variable, values] : drawn) variable.set(values);
}

}  // namespace lamina
