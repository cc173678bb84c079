#pragma once

// Reads protobuf's wire format. What is malformed throws a `protozero::exception`.

#include <protozero/pbf_reader.hpp>

#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

namespace lamina::detail::onnx {

using protozero::pbf_wire_type;

/// A message's fields in turn. Protozero only asserts that a field has the wire type that it is read as.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() {
    if (!reader_.next()) return false;
    tag_ = reader_.tag();
    if (is(pbf_wire_type::varint)) {
      number_ = reader_.get_int64();
    } else if (is(pbf_wire_type::fixed32)) {
      number_ = reader_.get_fixed32();
    } else if (is(pbf_wire_type::fixed64)) {
      number_ = reader_.get_sfixed64();
    } else {
      const protozero::data_view view = reader_.get_view();
      bytes_ = {view.data(), view.size()};
    }
    return true;
  }
  std::uint32_t tag() const { return tag_; }
  std::int64_t integer() const { return expect(pbf_wire_type::varint), number_; }
  std::string_view bytes() const { return expect(pbf_wire_type::length_delimited), bytes_; }

  /// Calls `take` with each number of a repeated field, packed or not. A real comes as its bits.
  template <class Take>
  void numbers(pbf_wire_type type, const Take& take) const {
    if (is(type)) return take(number_);
    const std::size_t width = type == pbf_wire_type::fixed32 ? 4 : 8;
    const char* const end = bytes().data() + bytes().size();
    for (const char* at = bytes_.data(); at < end;) {
      std::int64_t number = 0;
      if (type == pbf_wire_type::varint) {
        number = static_cast<std::int64_t>(protozero::decode_varint(&at, end));
      } else {
        if (std::cmp_less(end - at, width)) throw protozero::end_of_buffer_exception();
        std::memcpy(&number, std::exchange(at, at + width), width);
      }
      take(number);
    }
  }

 private:
  bool is(pbf_wire_type type) const { return reader_.wire_type() == type; }
  void expect(pbf_wire_type type) const {
    if (!is(type)) throw protozero::unknown_pbf_wire_type_exception();
  }

  protozero::pbf_reader reader_;
  std::uint32_t tag_ = 0;
  std::int64_t number_ = 0;
  std::string_view bytes_;
};

/// The last field `tag` of a message, which holds bytes or another message.
inline std::optional<std::string_view> find_field(std::string_view message, std::uint32_t tag) {
  std::optional<std::string_view> found;
  for (Fields in(message); in.next();) {
    if (in.tag() == tag) found = in.bytes();
  }
  return found;
}

inline std::string_view field_of(std::string_view message, std::uint32_t tag) {
  return find_field(message, tag).value_or("");
}

inline std::optional<std::int64_t> find_integer(std::string_view message, std::uint32_t tag) {
  std::optional<std::int64_t> found;
  for (Fields in(message); in.next();) {
    if (in.tag() == tag) found = in.integer();
  }
  return found;
}

}  // namespace lamina::detail::onnx
