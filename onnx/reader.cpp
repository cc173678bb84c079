// Parses an untrusted file. Nothing is allocated for a size that the file doesn't back with its bytes.

#include <algorithm>
#include <bit>
#include <charconv>
#include <fstream>

#include "framework/files/file.hpp"
#include "onnx/fields.hpp"
#include "onnx/proto.hpp"
#include "onnx/wire.hpp"

namespace lamina::detail::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int max_nesting = 8;
constexpr std::int64_t max_items = 1 << 22;
constexpr std::size_t max_name = 1024;

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

class Reader {
 public:
  explicit Reader(const fs::path& path) : folder_(fs::canonical(path.parent_path() / ".")) {}

  ModelProto model(std::string_view bytes) {
    const std::optional<std::string_view> main = find_field(bytes, ModelField::graph);
    if (!main) fail("this is not an ONNX file: it holds no graph");
    ModelProto model{graph(*main, 0), 0, {}};
    for (Fields in(bytes); in.next();) {
      if (in.tag() == ModelField::metadata) add_entry(in.bytes(), model.metadata);
      if (in.tag() == ModelField::opset && is_default_domain(field_of(in.bytes(), OpsetField::domain)))
        model.opset = find_integer(in.bytes(), OpsetField::version).value_or(0);
    }
    return model;
  }

 private:
  using Entries = std::map<std::string, std::string>;

  void count_item() {
    if (++items_ > max_items) fail("it has more than {} names and numbers outside its tensors", max_items);
  }

  std::string name(std::string_view text) {
    count_item();
    if (text.size() > max_name) fail("the name {} is longer than {} bytes", excerpt(text), max_name);
    return std::string(text);
  }

  void add_entry(std::string_view bytes, Entries& entries) {
    entries[name(field_of(bytes, EntryField::key))] = field_of(bytes, EntryField::value);
  }

  GraphProto graph(std::string_view bytes, int depth) {
    if (depth > max_nesting) fail("its graphs are nested more than {} deep", max_nesting);
    GraphProto graph;
    for (Fields in(bytes); in.next();) {
      if (in.tag() == GraphField::node) graph.nodes.push_back(node(in.bytes(), depth));
      if (in.tag() == GraphField::input) graph.inputs.push_back(info(in.bytes()));
      if (in.tag() == GraphField::output) graph.outputs.push_back(info(in.bytes()));
      if (in.tag() == GraphField::sparse) fail("sparse initialisers are not supported");
      if (in.tag() != GraphField::initializer) continue;
      const std::string own = name(field_of(in.bytes(), TensorField::name));
      if (!graph.initializers.emplace(own, tensor(in.bytes())).second)
        fail("two initialisers are named {}", excerpt(own));
    }
    std::erase_if(graph.inputs,
                  [&](const ValueInfo& input) { return graph.initializers.contains(input.name); });
    return graph;
  }

  ValueInfo info(std::string_view bytes) {
    const std::string_view type = field_of(field_of(bytes, InfoField::type), InfoField::tensor);
    ValueInfo info{name(field_of(bytes, InfoField::name)),
                   find_integer(type, InfoField::element).value_or(0)};
    const std::optional<std::string_view> shape = find_field(type, InfoField::shape);
    if (shape) info.sizes.emplace();
    for (Fields in(shape.value_or("")); in.next(); count_item()) {
      if (in.tag() == InfoField::dim)
        info.sizes->push_back(find_integer(in.bytes(), InfoField::size).value_or(ValueInfo::free_size));
    }
    return info;
  }

  NodeProto node(std::string_view bytes, int depth) {
    NodeProto node{name(field_of(bytes, NodeField::op)), name(field_of(bytes, NodeField::name)), {}, {}};
    if (const std::string domain = name(field_of(bytes, NodeField::domain)); !is_default_domain(domain))
      node.op = domain + "." + node.op;
    for (Fields in(bytes); in.next();) {
      if (in.tag() == NodeField::input) node.inputs.push_back(name(in.bytes()));
      if (in.tag() == NodeField::output) node.outputs.push_back(name(in.bytes()));
      if (in.tag() == NodeField::attribute)
        node.attributes[name(field_of(in.bytes(), AttributeField::name))] = attribute(in.bytes(), depth);
    }
    return node;
  }

  AttributeProto attribute(std::string_view bytes, int depth) {
    // Each type is numbered one below the field that holds it.
    const auto tag = static_cast<std::uint32_t>(find_integer(bytes, AttributeField::type).value_or(0)) + 1;
    if (tag == AttributeField::i) return find_integer(bytes, tag).value_or(0);
    if (tag == AttributeField::s) return std::string(field_of(bytes, tag));
    if (tag == AttributeField::t) return tensor(field_of(bytes, tag));
    if (tag == AttributeField::g) return std::make_shared<GraphProto>(graph(field_of(bytes, tag), depth + 1));
    Ints integers;
    std::vector<float> reals;
    Names texts;
    for (Fields in(bytes); in.next();) {
      if (in.tag() != tag) continue;
      if (tag == AttributeField::strings) texts.push_back(name(in.bytes()));
      if (tag == AttributeField::ints)
        in.numbers(pbf_wire_type::varint,
                   [&](std::int64_t number) { count_item(), integers.push_back(number); });
      if (tag == AttributeField::f || tag == AttributeField::floats) {
        in.numbers(pbf_wire_type::fixed32,
                   [&](std::uint32_t bits) { count_item(), reals.push_back(std::bit_cast<float>(bits)); });
      }
    }
    if (tag == AttributeField::f) return reals.empty() ? 0.0F : reals.back();
    if (tag == AttributeField::floats) return reals;
    if (tag == AttributeField::ints) return integers;
    if (tag == AttributeField::strings) return texts;
    return {};
  }

  Tensor tensor(std::string_view bytes) try {
    const StoredType& type = stored_type_of_code(find_integer(bytes, TensorField::type).value_or(0));
    Shape shape;
    std::string listed;
    Entries external;
    const auto list = [&](std::int64_t bits) {
      listed.append(reinterpret_cast<const char*>(&bits), type.bytes);
    };
    for (Fields in(bytes); in.next();) {
      const std::uint32_t tag = in.tag();
      if (tag == TensorField::dims)
        in.numbers(pbf_wire_type::varint, [&](auto size) { shape.push_back(size); });
      if (tag == TensorField::int32s || tag == TensorField::int64s) in.numbers(pbf_wire_type::varint, list);
      if (tag == TensorField::floats) in.numbers(pbf_wire_type::fixed32, list);
      if (tag == TensorField::doubles) in.numbers(pbf_wire_type::fixed64, list);
      if (tag == TensorField::external) add_entry(in.bytes(), external);
    }
    if (find_integer(bytes, TensorField::location) == 1) return external_tensor(shape, type, external);
    const std::string_view data = find_field(bytes, TensorField::raw).value_or(listed);
    if (data.size() != shape.size() * type.bytes)
      fail("its shape {} doesn't fit its {} bytes", shape, data.size());
    return read_elements(shape, type, std::endian::little, [&](std::span<std::byte> to) {
      std::ranges::copy(std::as_bytes(std::span(data)), to.begin());
    });
  } catch (const Error& error) {
    fail("tensor {}: {}", excerpt(field_of(bytes, TensorField::name)), error.what());
  }

  Tensor external_tensor(const Shape& shape, const StoredType& type, Entries& entries) {
    const std::string& location = entries["location"];
    const auto number = [&](const std::string& key, std::uint64_t absent) {
      const std::string& text = entries[key];
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), absent);
      if (!text.empty() && (error != std::errc() || end != text.data() + text.size()))
        fail("its {} {} is not a number", key, excerpt(text));
      return absent;
    };
    // Links are followed first, so that none leads out either.
    std::error_code error;
    const fs::path file = fs::weakly_canonical(folder_ / location, error);
    if (error || location.find('\0') != std::string::npos || fs::path(location).is_absolute() ||
        std::ranges::mismatch(folder_, file).in1 != folder_.end())
      fail("its data {} must lie inside the model's folder", excerpt(location));
    return naming_file(excerpt(location), [&] {
      const std::uint64_t size = shape.size() * type.bytes, offset = number("offset", 0),
                          all = size_of_file(file);
      if (number("length", size) != size || offset > all || size > all - offset)
        fail("it has no tensor {} at byte {}", shape, offset);
      // Otherwise a small file could name one block again and again, and fill the memory.
      taken_[file] += size;
      if (taken_[file] > all) fail("its tensors take more bytes than it has");
      return read_elements(shape, type, std::endian::little, [&](std::span<std::byte> to) {
        std::ifstream in(file, std::ios::binary);
        in.seekg(static_cast<std::streamoff>(offset))
            .read(reinterpret_cast<char*>(to.data()), std::ssize(to));
        if (!in) fail("can't read it");
      });
    });
  }

  fs::path folder_;
  std::map<fs::path, std::uint64_t> taken_;
  std::int64_t items_ = 0;
};

}  // namespace

ModelProto read_model(const fs::path& path) try {
  InputFile file(path);
  if (std::cmp_greater(file.remaining(), max_file_size)) fail("an ONNX file is smaller than 2 GiB");
  return Reader(path).model(file.read_text(file.remaining()));
} catch (const protozero::exception& error) {
  fail("this is not an ONNX file, or it is damaged: {}", error.what());
} catch (const fs::filesystem_error& error) {
  fail("can't open its folder: {}", error.code().message());
}

}  // namespace lamina::detail::onnx
