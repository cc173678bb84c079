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
  if (name.empty() || name.starts_with('.') || name.ends_with('.') ||
      name.find("..") != std::string_view::npos)
    fail("the name \"{}\" must not be empty, nor must any part between its dots", name);
}

/// The entry at `path` below `scope`. While the model is built, a missing one comes from `make`.
template <class Make>
LayerNode::Entry& entry(LayerNode& scope, const ModelPass& pass, std::string_view path, const Shape& shape,
                        bool trained, Make make) {
  check_name(path);
  const std::size_t dot = path.rfind('.');
  LayerNode& node = dot == std::string_view::npos ? scope : scope.descend(path.substr(0, dot));
  const std::string name(path.substr(dot + 1));
  if (!node.entry_named.contains(name)) {
    if (pass.building == nullptr) fail("\"{}\" didn't exist when the model was built", path);
    node.add(make(name));
  }
  LayerNode::Entry& found = node.entries[node.entry_named.at(name)];
  if (found.trained != trained) fail("\"{}\" names both a parameter and a state", path);
  if (found.variable.shape() != shape)
    fail("this input needs \"{}\" to be {}, but the model's is {}", path, shape, found.variable.shape());
  return found;
}

Value value_of(const LayerNode::Entry& entry, const ModelPass& pass) {
  return entry.scales ? dequantize({entry.variable, *entry.scales}, weight_type(pass.precision))
                      : Value(entry.variable);
}

/// A variable on the model's device, still to be filled. Reals take the type of the model's weights.
Variable allocate(const Shape& shape, DType dtype, const ModelPass& pass) {
  return VariableState::adopt(
      Tensor::empty(shape, is_real(dtype) ? weight_type(pass.precision) : dtype, pass.device));
}

}  // namespace

Origin::Origin(const std::string& path)
    : Origin(Trace::current().enter({path, Phase::forward, Trace::current().site().recomputed})) {}

Origin Origin::recomputed() {
  Trace& trace = Trace::current();
  Site site = trace.site();
  // A block inside another belongs to that. Otherwise it gets a number that no site has yet.
  if (site.recomputed == 0) site.recomputed = static_cast<int>(trace.graph().origins.size());
  return Origin(trace.enter(site));
}

Origin::~Origin() { Trace::current().set_origin(outer_); }

void Origin::blame(const Error& error) const {
  if (dynamic_cast<const LayerError*>(&error) != nullptr) throw LayerError(error.what());
  throw LayerError(fmt::format("layer {}: {}", Trace::current().site().layer, error.what()));
}

std::string Numbering::claim(std::string name) {
  // A name inside another's path would share that layer's parameters unasked.
  const auto inside = taken_.lower_bound(name + '.');
  bool clashes = inside != taken_.end() && inside->starts_with(name + '.');
  for (std::size_t dot = 0; (dot = name.find('.', dot + 1)) != std::string::npos;)
    clashes = clashes || taken_.contains(name.substr(0, dot));
  if (clashes)
    fail("of two layers side by side, one is named \"{}\", and one's path is inside the other's", name);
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

LayerNode& LayerNode::descend(std::string_view below) {
  const std::size_t dot = below.find('.');
  const auto [found, is_new] = child_named.try_emplace(std::string(below.substr(0, dot)));
  if (is_new) found->second = &children.emplace_back(LayerNode{path_of(found->first)});
  return dot == std::string_view::npos ? *found->second : found->second->descend(below.substr(dot + 1));
}

LayerNode::Entry& LayerNode::add(Entry entry) {
  entry_named.emplace(entry.name, entries.size());
  return entries.emplace_back(std::move(entry));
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
using TreeEntry = detail::LayerNode::Entry;

Value Scope::parameter(std::string_view name, const Shape& shape, const Initializer& initializer) {
  std::int64_t seed = pass_->seed;
  for (const char letter : node_->path_of(name)) seed = fn::mix(seed, static_cast<unsigned char>(letter));
  TreeEntry& own = detail::entry(*node_, *pass_, name, shape, true, [&](const std::string& last) {
    // Allocated first, so that one which is too large is refused before it is drawn.
    return TreeEntry{last, detail::allocate(shape, DType::f32, *pass_), true,
                     static_cast<std::uint64_t>(seed), true};
  });
  if (own.blank && pass_->building != nullptr && (*pass_->building)(own.variable)) {
    own.variable.tensor().copy_from(detail::draw(initializer, shape, own.seed));
    own.blank = false;
  }
  return detail::value_of(own, *pass_);
}

Value Scope::tie(std::string_view name, std::string_view path) {
  const TreeEntry* found = pass_->root.find(path);
  if (found == nullptr) fail("tie: the model has no parameter \"{}\" before this layer", path);
  const TreeEntry source = *found;
  const auto alias = [&](const std::string& last) {
    return TreeEntry{last, source.variable, source.trained, source.seed};
  };
  return detail::value_of(detail::entry(*node_, *pass_, name, source.variable.shape(), source.trained, alias),
                          *pass_);
}

Variable Scope::state(std::string_view name, const Tensor& initial) {
  const auto make = [&](const std::string& last) {
    const Variable own = detail::allocate(initial.shape(), initial.dtype(), *pass_);
    own.tensor().copy_from(initial);
    return TreeEntry{last, own, false};
  };
  return detail::entry(*node_, *pass_, name, initial.shape(), false, make).variable;
}

Scope Scope::child(std::string_view name, const std::type_info& type) {
  detail::check_name(name);
  detail::LayerNode& node = node_->descend(name);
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
