#include <lamina/files/safetensors.hpp>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <vector>

#include "framework/core/bytes.hpp"
#include "framework/files/file.hpp"
#include "framework/files/stored_type.hpp"

namespace lamina {
namespace {

using detail::excerpt;
using detail::fail;
using detail::StoredType;
using nlohmann::json;

constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr const char* metadata_key = "__metadata__";

struct Entry {
  std::string name;
  const StoredType* type;
  Shape shape;
  /// Where its bytes lie, counted from the end of the header.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

json read_header(detail::InputFile& file) {
  const std::uint64_t length = file.read_number(8);
  constexpr std::uint32_t zip_magic = 0x04034b50;
  if (length > file.remaining() && static_cast<std::uint32_t>(length) == zip_magic) {
    fail("this is a zip archive, as torch.save writes: save it with safetensors.torch.save_file");
  }
  if (length > max_header_bytes) {
    fail("not a safetensors file: its header would have {} bytes; the limit is {}", length, max_header_bytes);
  }
  json header = json::parse(file.read_text(length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail("not a safetensors file: its header isn't a JSON object");
  return header;
}

std::map<std::string, std::string> parse_metadata(const json& metadata) {
  const auto is_string = [](const json& value) { return value.is_string(); };
  if (metadata.is_null()) return {};
  if (!metadata.is_object() || !std::all_of(metadata.begin(), metadata.end(), is_string)) {
    fail("the metadata must map strings to strings");
  }
  return metadata.get<std::map<std::string, std::string>>();
}

std::vector<std::int64_t> parse_sizes(const json& description, const char* key) {
  const auto is_size = [](const json& value) {
    return value.is_number_unsigned() &&
           value.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max();
  };
  const auto list = description.find(key);
  if (list == description.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
    fail("'{}' must be a list of sizes", key);
  }
  return list->get<std::vector<std::int64_t>>();
}

Entry parse_entry(const std::string& name, const json& description) try {
  const auto dtype = description.find("dtype");
  if (dtype == description.end() || !dtype->is_string()) fail("'dtype' must be a string");
  const StoredType& type = detail::stored_type_named(&StoredType::safetensors, dtype->get<std::string>());
  Shape shape;
  for (const std::int64_t size : parse_sizes(description, "shape")) shape.push_back(size);
  const std::vector<std::int64_t> offsets = parse_sizes(description, "data_offsets");
  const std::uint64_t bytes = shape.size() * type.bytes;
  if (offsets.size() != 2 || std::cmp_not_equal(offsets[1] - offsets[0], bytes)) {
    fail("'data_offsets' must span the {} bytes of {} {}", bytes, type.safetensors, shape);
  }
  return {name, &type, shape, static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1])};
} catch (const Error& error) {
  fail("tensor {}: {}", excerpt(name), error.what());
}

/// Puts `entries` in the order of their bytes, which must follow one another. Returns the total.
std::uint64_t sort_by_position(std::vector<Entry>& entries) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::uint64_t position = 0;
  for (const Entry& entry : entries) {
    if (entry.begin < position) fail("tensor {} overlaps another", excerpt(entry.name));
    if (entry.begin > position) fail("there is a gap before tensor {}", excerpt(entry.name));
    position = entry.end;
  }
  return position;
}

/// Widest types first, so that every tensor is aligned.
std::vector<Entry> place(const std::map<std::string, Tensor>& tensors) {
  std::vector<Entry> entries;
  for (const auto& [name, tensor] : tensors) {
    if (name == metadata_key) fail("the format reserves the name '{}'", name);
    entries.push_back({name, &detail::stored_type_of(tensor.dtype()), tensor.shape()});
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::tie(entry.type, entry.name); });
  std::uint64_t position = 0;
  for (Entry& entry : entries) {
    entry.begin = position;
    entry.end = position += entry.shape.size() * entry.type->bytes;
  }
  return entries;
}

std::string header_of(const std::vector<Entry>& entries,
                      const std::map<std::string, std::string>& metadata) try {
  // Members are joined here, since a json object would sort them and other writers don't.
  std::vector<std::string> members;
  if (!metadata.empty()) members.push_back(fmt::format(R"("{}":{})", metadata_key, json(metadata).dump()));
  for (const Entry& entry : entries) {
    members.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  json(entry.name).dump(), entry.type->safetensors,
                                  fmt::join(entry.shape, ","), entry.begin, entry.end));
  }
  std::string header = fmt::format("{{{}}}", fmt::join(members, ","));
  header.resize(detail::round_up(header.size(), 8), ' ');
  if (header.size() > max_header_bytes) {
    fail("names and metadata take {} bytes; the limit is {}", header.size(), max_header_bytes);
  }
  return header;
} catch (const json::type_error&) {
  fail("names and metadata must be UTF-8");
}

}  // namespace

TensorFile read_safetensors(const std::filesystem::path& path) {
  return detail::naming_file(path, [&] {
    detail::InputFile file(path);
    const json header = read_header(file);
    TensorFile contents;
    std::vector<Entry> entries;
    for (const auto& [name, description] : header.get_ref<const json::object_t&>()) {
      if (name == metadata_key) {
        contents.metadata = parse_metadata(description);
      } else {
        entries.push_back(parse_entry(name, description));
      }
    }
    file.expect_remaining(sort_by_position(entries));
    const auto read = [&](std::span<std::byte> bytes) { file.read(bytes); };
    for (const Entry& entry : entries) {
      contents.tensors.emplace(entry.name,
                               detail::read_elements(entry.shape, *entry.type, std::endian::little, read));
    }
    return contents;
  });
}

std::map<std::string, std::string> read_metadata(const std::filesystem::path& path) {
  return detail::naming_file(path, [&] {
    detail::InputFile file(path);
    return parse_metadata(read_header(file)[metadata_key]);
  });
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  detail::write_file(path, [&](detail::Replacement& output) {
    const std::vector<Entry> entries = place(file.tensors);
    const std::string header = header_of(entries, file.metadata);
    output.write_number(header.size(), 8);
    output.write(header);
    for (const Entry& entry : entries) output.write(file.tensors.at(entry.name));
  });
}

}  // namespace lamina
