#include <algorithm>

#include <lamina/graph/network.hpp>

#include "framework/core/fail.hpp"
#include "framework/graph/gradient.hpp"
#include "framework/graph/layer_tree.hpp"
#include "framework/graph/primitives.hpp"

namespace lamina {
namespace detail {
namespace {

/// An error that already names its layer.
class LayerError : public Error {
 public:
  using Error::Error;
};

void check_name(std::string_view name) {
  if (name.empty() || name.find('.') != std::string_view::npos) {
    fail("the name \"{}\" must not be empty or hold a dot", name);
  }
}

/// The entry `name` of `node`. While the model is built, a missing one comes from `make`.
template <class Make>
Variable entry(LayerNode& node, const ModelPass& pass, std::string_view name, const Shape& shape,
               bool trained, std::uint64_t seed, Make make) {
  check_name(name);
  const LayerNode::Entry* found = node.find(name);
  if (found == nullptr) {
    if (!pass.building) fail("\"{}\" didn't exist when the model was built", name);
    found = &node.entries.emplace_back(LayerNode::Entry{std::string(name), make(), trained, seed});
    node.entry_named.emplace(name, node.entries.size() - 1);
  }
  if (found->trained != trained) fail("\"{}\" names both a parameter and a state", name);
  if (found->variable.shape() != shape) {
    fail("this input needs \"{}\" to be {}, but the model's is {}", name, shape, found->variable.shape());
  }
  return found->variable;
}

/// A variable on the model's device, still to be filled. Reals take the type of the model's weights.
Variable allocate(const Shape& shape, DType dtype, const ModelPass& pass) {
  return VariableState::adopt(
      Tensor::empty(shape, is_real(dtype) ? weight_type(pass.precision) : dtype, pass.device));
}

}  // namespace

Origin::Origin(const std::string& path) : outer_(Trace::current().enter({path})) {}
Origin::~Origin() { Trace::current().set_origin(outer_); }

void Origin::blame(const Error& error) const {
  if (dynamic_cast<const LayerError*>(&error) != nullptr) throw LayerError(error.what());
  const Trace& trace = Trace::current();
  throw LayerError(fmt::format("layer {}: {}", trace.graph().origins[trace.origin()].layer, error.what()));
}

std::string Numbering::claim(std::string name) {
  if (!taken_.insert(name).second) fail("two layers side by side are named \"{}\"", name);
  return name;
}

Tensor draw(const Initializer& initializer, const Shape& shape, std::uint64_t seed) {
  if (!initializer) fail("the initializer is an empty function");
  Tensor values = initializer(shape, seed);
  if (values.shape() != shape) fail("the initializer was asked for {}, but gave {}", shape, values.shape());
  return values;
}

std::string LayerNode::path_of(std::string_view name) const {
  return path.empty() ? std::string(name) : fmt::format("{}.{}", path, name);
}

const LayerNode::Entry* LayerNode::find(std::string_view below) const {
  const std::size_t dot = below.find('.');
  if (dot == std::string_view::npos) {
    const auto found = entry_named.find(below);
    return found == entry_named.end() ? nullptr : &entries[found->second];
  }
  const auto child = child_named.find(below.substr(0, dot));
  return child == child_named.end() ? nullptr : child->second->find(below.substr(dot + 1));
}

}  // namespace detail

using detail::fail;

Value Scope::parameter(std::string_view name, const Shape& shape, const Initializer& initializer) {
  std::int64_t seed = pass_->seed;
  for (const char letter : node_->path_of(name)) seed = fn::mix(seed, static_cast<unsigned char>(letter));
  return detail::entry(*node_, *pass_, name, shape, true, seed, [&] {
    // Allocated first, so that one which is too large is refused before it is drawn.
    Variable own = detail::allocate(shape, DType::f32, *pass_);
    own.tensor().copy_from(detail::draw(initializer, shape, seed).to(own.dtype()));
    return own;
  });
}

Value Scope::tie(std::string_view name, std::string_view path) {
  const detail::LayerNode::Entry* source = pass_->root.find(path);
  if (source == nullptr) fail("tie: the model has no parameter \"{}\" before this layer", path);
  const Variable shared = source->variable;
  return detail::entry(*node_, *pass_, name, shared.shape(), source->trained, source->seed,
                       [&] { return Variable(shared); });
}

Variable Scope::state(std::string_view name, const Tensor& initial) {
  return detail::entry(*node_, *pass_, name, initial.shape(), false, 0, [&] {
    Variable own = detail::allocate(initial.shape(), initial.dtype(), *pass_);
    own.tensor().copy_from(initial);
    return own;
  });
}

Scope Scope::child(std::string_view name, const std::type_info& type) {
  detail::check_name(name);
  const auto [found, is_new] = node_->child_named.try_emplace(std::string(name));
  if (is_new) found->second = &node_->children.emplace_back(detail::LayerNode{node_->path_of(name)});
  detail::LayerNode& node = *found->second;
  node.type = &type;
  node.outputs.clear();
  return {node, *pass_};
}

void Scope::note_outputs(Value output) {
  if (detail::Trace::is_set(output)) node_->outputs.push_back(output.shape());
}

bool Scope::training() const {
  const auto is_frozen_state = [](const detail::LayerNode::Entry& entry) {
    return !entry.trained && detail::is_frozen(entry.variable);
  };
  return pass_->mode == Mode::train && std::ranges::none_of(node_->entries, is_frozen_state);
}

Precision Scope::precision() const { return pass_->precision; }
const std::string& Scope::path() const { return node_->path; }

Random Scope::random() const { return Random(pass_->random_key); }

}  // namespace lamina
