#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <set>
#include <vector>

#include "framework/files/file.hpp"
#include "framework/files/safetensors_parts.hpp"

namespace lamina {
namespace {

using detail::excerpt;
using detail::fail;
using detail::Metadata;
using detail::metadata_key;
using detail::most_header_bytes;
using detail::OpenTensorFile;
using detail::StoredType;
using nlohmann::json;

struct Entry {
  std::string name;
  /// Null for a tensor that isn't wanted.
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
  if (length > most_header_bytes) {
    fail("not a safetensors file: its header would have {} bytes; the limit is {}", length,
         most_header_bytes);
  }
  json header = json::parse(file.read_text(length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) fail("not a safetensors file: its header isn't a JSON object");
  return header;
}

Metadata parse_metadata(const json& metadata) {
  const auto is_string = [](const json& value) { return value.is_string(); };
  if (metadata.is_null()) return {};
  if (!metadata.is_object() || !std::all_of(metadata.begin(), metadata.end(), is_string)) {
    fail("the metadata must map strings to strings");
  }
  return metadata.get<Metadata>();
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

Entry parse_entry(const std::string& name, const json& description, bool wanted) try {
  const std::vector<std::int64_t> offsets = parse_sizes(description, "data_offsets");
  if (offsets.size() != 2 || offsets[1] < offsets[0]) fail("'data_offsets' must be a start and an end");
  Entry entry{
      name, nullptr, {}, static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1])};
  if (!wanted) return entry;
  const auto dtype = description.find("dtype");
  if (dtype == description.end() || !dtype->is_string()) fail("'dtype' must be a string");
  entry.type = &detail::stored_type_named(&StoredType::safetensors, dtype->get<std::string>());
  for (const std::int64_t size : parse_sizes(description, "shape")) entry.shape.push_back(size);
  const std::uint64_t bytes = entry.shape.size() * entry.type->bytes;
  if (entry.end - entry.begin != bytes)
    fail("'data_offsets' must span the {} bytes of {} {}", bytes, entry.type->safetensors, entry.shape);
  return entry;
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

/// Errors of its tensors begin with `name`.
OpenTensorFile open_one(const std::filesystem::path& path, const std::string& name,
                        const detail::Wanted& wanted, bool verify) {
  detail::InputFile file(path);
  json header = read_header(file);
  OpenTensorFile contents{.metadata = parse_metadata(header[metadata_key])};
  const auto checksums =
      std::make_shared<const detail::Checksums>(detail::Checksums::extract(contents.metadata, verify));
  if (!wanted) return contents;
  std::vector<Entry> entries;
  for (const auto& [key, description] : header.get_ref<const json::object_t&>()) {
    if (key != metadata_key) entries.push_back(parse_entry(key, description, wanted(key)));
  }
  file.expect_remaining(sort_by_position(entries));
  checksums->expect_tensors(entries.size());
  for (const Entry& entry : entries) {
    if (entry.type == nullptr) continue;
    const auto fill = [=](std::span<std::byte> bytes) {
      file.after(entry.begin).read(bytes);
      checksums->verify(entry.name, entry.type->safetensors, entry.shape, bytes);
    };
    const auto read = [=] {
      return detail::read_elements(entry.shape, *entry.type, std::endian::little, fill);
    };
    contents.tensors[entry.name] = {entry.shape, [=] { return detail::naming_file(name, read); }};
  }
  return contents;
}

/// The names of the tensors in each shard.
std::map<std::string, std::set<std::string>> read_index(const std::filesystem::path& path) try {
  detail::InputFile file(path);
  if (file.remaining() > most_header_bytes) fail("an index of shards may have {} bytes", most_header_bytes);
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [name, shard] :
       json::parse(file.read_text(file.remaining())).at("weight_map").get<Metadata>()) {
    if (shard.find_first_of(std::string("/\0", 2)) != std::string::npos)
      fail("the shard {} must lie beside its index", excerpt(shard));
    shards[shard].insert(name);
  }
  return shards;
} catch (const json::exception&) {
  fail("not an index of shards, which is JSON whose 'weight_map' gives each tensor's file");
}

OpenTensorFile open_shards(const std::filesystem::path& path, const detail::Wanted& wanted, bool verify) {
  OpenTensorFile all;
  for (auto& shard : read_index(path)) {
    // As in transformers, the index decides which of a tensor's copies counts.
    const detail::Wanted listed = [&](const std::string& name) {
      return shard.second.erase(name) > 0 && wanted(name);
    };
    OpenTensorFile part = detail::naming_file(shard.first, [&] {
      return open_one(path.parent_path() / shard.first, path.string() + ": " + shard.first,
                      wanted ? listed : nullptr, verify);
    });
    if (wanted && !shard.second.empty())
      fail("the shard {} lacks the tensor {}", excerpt(shard.first), excerpt(*shard.second.begin()));
    all.tensors.merge(part.tensors);
    all.metadata.merge(part.metadata);
  }
  return all;
}

TensorFile read_whole(const std::filesystem::path& path, bool verify) {
  const OpenTensorFile file = detail::open_safetensors(path, [](const std::string&) { return true; }, verify);
  TensorFile contents{.metadata = file.metadata};
  for (const auto& [name, tensor] : file.tensors) contents.tensors.emplace(name, tensor.read());
  return contents;
}

}  // namespace

OpenTensorFile detail::open_safetensors(const std::filesystem::path& path, const Wanted& wanted,
                                        bool verify) {
  return naming_file(path, [&] {
    // A file that was saved under such a name starts with the length of its header, whose high bytes are 0.
    const bool is_index = path.extension() == ".json" && InputFile(path).read_number(8) >> 32 != 0;
    return is_index ? open_shards(path, wanted, verify) : open_one(path, path.string(), wanted, verify);
  });
}

TensorFile read_safetensors(const std::filesystem::path& path) { return read_whole(path, true); }
TensorFile read_safetensors_unchecked(const std::filesystem::path& path) { return read_whole(path, false); }

Metadata read_metadata(const std::filesystem::path& path) {
  return detail::open_safetensors(path, nullptr).metadata;
}

}  // namespace lamina
