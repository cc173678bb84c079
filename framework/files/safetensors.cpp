#include <lamina/files/safetensors.hpp>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <set>
#include <vector>

#include "framework/core/bytes.hpp"
#include "framework/files/checksums.hpp"
#include "framework/files/file.hpp"
#include "framework/files/safetensors_reader.hpp"
#include "framework/files/stored_type.hpp"

namespace lamina {
namespace {

using detail::excerpt;
using detail::fail;
using detail::Metadata;
using detail::metadata_key;
using detail::StoredType;
using nlohmann::json;

constexpr std::uint64_t max_header_bytes = 100'000'000;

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
  if (length > max_header_bytes) {
    fail("not a safetensors file: its header would have {} bytes; the limit is {}", length, max_header_bytes);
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

std::string header_of(const std::vector<Entry>& entries, const TensorFile& file) try {
  detail::Checksums checksums;
  for (const Entry& entry : entries) {
    const Tensor host = file.tensors.at(entry.name).to(Device::cpu());
    checksums.add(entry.name, entry.type->safetensors, entry.shape,
                  {detail::address_of(host), detail::bytes_of(host)});
  }
  Metadata metadata = file.metadata;
  checksums.add_to(metadata);
  // Members are joined here, since a json object would sort them and other writers don't.
  std::vector members{fmt::format(R"("{}":{})", metadata_key, json(metadata).dump())};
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

/// Without `wanted` it reads just the metadata.
TensorFile read_one(const std::filesystem::path& path, const detail::Wanted& wanted, bool verify) {
  detail::InputFile file(path);
  json header = read_header(file);
  TensorFile contents{.metadata = parse_metadata(header[metadata_key])};
  const auto checksums = detail::Checksums::extract(contents.metadata, verify);
  if (!wanted) return contents;
  std::vector<Entry> entries;
  for (const auto& [name, description] : header.get_ref<const json::object_t&>()) {
    if (name != metadata_key) entries.push_back(parse_entry(name, description, wanted(name)));
  }
  file.expect_remaining(sort_by_position(entries));
  checksums.expect_tensors(entries.size());
  for (const Entry& entry : entries) {
    const auto read = [&](std::span<std::byte> bytes) {
      file.read(bytes);
      checksums.verify(entry.name, entry.type->safetensors, entry.shape, bytes);
    };
    if (entry.type == nullptr) {
      file.read_text(entry.end - entry.begin);
    } else {
      contents.tensors.emplace(entry.name,
                               detail::read_elements(entry.shape, *entry.type, std::endian::little, read));
    }
  }
  return contents;
}

/// The names of the tensors in each shard.
std::map<std::string, std::set<std::string>> read_index(const std::filesystem::path& path) try {
  detail::InputFile file(path);
  if (file.remaining() > max_header_bytes) fail("an index of shards may have {} bytes", max_header_bytes);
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

TensorFile read_shards(const std::filesystem::path& path, const detail::Wanted& wanted, bool verify) {
  TensorFile all;
  for (auto& shard : read_index(path)) {
    // As in transformers, the index decides which of a tensor's copies counts.
    const detail::Wanted listed = [&](const std::string& name) {
      return shard.second.erase(name) > 0 && wanted(name);
    };
    TensorFile part = detail::naming_file(shard.first, [&] {
      return read_one(path.parent_path() / shard.first, wanted ? listed : nullptr, verify);
    });
    if (wanted && !shard.second.empty())
      fail("the shard {} lacks the tensor {}", excerpt(shard.first), excerpt(*shard.second.begin()));
    all.tensors.merge(part.tensors);
    all.metadata.merge(part.metadata);
  }
  return all;
}

}  // namespace

TensorFile detail::read_wanted(const std::filesystem::path& path, const Wanted& wanted, bool verify) {
  return naming_file(path, [&] {
    // A file that was saved under such a name starts with the length of its header, whose high bytes are 0.
    const bool is_index = path.extension() == ".json" && InputFile(path).read_number(8) >> 32 != 0;
    return (is_index ? read_shards : read_one)(path, wanted, verify);
  });
}

TensorFile read_safetensors(const std::filesystem::path& path) {
  return detail::read_wanted(path, [](const std::string&) { return true; });
}

TensorFile read_safetensors_unchecked(const std::filesystem::path& path) {
  return detail::read_wanted(path, [](const std::string&) { return true; }, false);
}

Metadata read_metadata(const std::filesystem::path& path) {
  return detail::read_wanted(path, nullptr).metadata;
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  detail::write_file(path, [&](detail::Replacement& output) {
    const std::vector<Entry> entries = place(file.tensors);
    const std::string header = header_of(entries, file);
    output.write_number(header.size(), 8);
    output.write(header);
    for (const Entry& entry : entries) output.write(file.tensors.at(entry.name));
  });
}

}  // namespace lamina
