#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <vector>

#include "framework/core/bytes.hpp"
#include "framework/files/file.hpp"
#include "framework/files/safetensors_parts.hpp"

namespace lamina {
namespace detail {
namespace {

struct Outgoing {
  DType dtype;
  std::string name;
  Tensor tensor;
  const StoredType* type = &stored_type_of(dtype);

  /// On the host, as the file holds them.
  Tensor elements() const try {
    return dtype == tensor.dtype() ? tensor.to(Device::cpu()) : narrowed(tensor, dtype);
  } catch (const Error& error) {
    fail("tensor {}: {}", excerpt(name), error.what());
  }
};

std::string header_of(const std::vector<Outgoing>& entries, Metadata metadata) try {
  Checksums checksums;
  // Members are joined here, since a json object would sort them and other writers don't.
  std::vector<std::string> members(1);
  for (std::uint64_t position = 0; const Outgoing& entry : entries) {
    if (entry.name == metadata_key) fail("the format reserves the name '{}'", entry.name);
    const Tensor host = entry.elements();
    const Shape& shape = entry.tensor.shape();
    checksums.add(entry.name, entry.type->safetensors, shape, {address_of(host), bytes_of(host)});
    members.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  nlohmann::json(entry.name).dump(), entry.type->safetensors,
                                  fmt::join(shape, ","), position, position + bytes_of(host)));
    position += bytes_of(host);
  }
  checksums.add_to(metadata);
  members[0] = fmt::format(R"("{}":{})", metadata_key, nlohmann::json(metadata).dump());
  std::string header = fmt::format("{{{}}}", fmt::join(members, ","));
  header.resize(round_up(header.size(), 8), ' ');
  if (header.size() > most_header_bytes)
    fail("names and metadata take {} bytes; the limit is {}", header.size(), most_header_bytes);
  return header;
} catch (const nlohmann::json::type_error&) {
  fail("names and metadata must be UTF-8");
}

}  // namespace

void write_narrowed(const std::filesystem::path& path, const TensorFile& file,
                    const std::map<std::string, DType>& narrow_types) {
  std::vector<Outgoing> entries;
  for (const auto& [name, tensor] : file.tensors) {
    const auto narrow = narrow_types.find(name);
    entries.push_back({narrow != narrow_types.end() ? narrow->second : tensor.dtype(), name, tensor});
  }
  // Widest types first, so that every tensor is aligned.
  std::ranges::stable_sort(entries, {}, &Outgoing::type);
  write_file(path, [&](Replacement& output) {
    const std::string header = header_of(entries, file.metadata);
    output.write_number(header.size(), 8);
    output.write(header);
    for (const Outgoing& entry : entries) output.write(entry.elements());
  });
}

}  // namespace detail

void write_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  detail::write_narrowed(path, file, {});
}

}  // namespace lamina
