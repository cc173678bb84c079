#include "framework/files/stored_type.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/files/file.hpp"

namespace lamina::detail {
namespace {

/// IEEE binary16.
struct Half {
  std::uint16_t bits;

  explicit operator float() const {
    const std::uint32_t exponent = bits >> 10 & 0x1fU;
    const std::uint32_t fraction = bits & 0x3ffU;
    const std::uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + (127 - 15);
    const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                          : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
    return bits >> 15 ? -magnitude : magnitude;
  }
};

template <class From, class To>
void widen(const std::byte* from, std::byte* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    From element;
    std::memcpy(&element, from + i * sizeof element, sizeof element);
    if constexpr (std::is_same_v<From, std::uint64_t>) {
      if (element > std::numeric_limits<To>::max()) fail("{} doesn't fit a signed 64-bit integer", element);
    }
    reinterpret_cast<To*>(to)[i] = static_cast<To>(element);  // NOLINT(bugprone-signed-char-misuse)
  }
}

template <class From, class To = From>
constexpr StoredType stored(std::string_view safetensors, std::string_view numpy) {
  if constexpr (std::is_same_v<From, To>) return {safetensors, numpy, sizeof(From), dtype_of<To>, nullptr};
  return {safetensors, numpy, sizeof(From), dtype_of<To>, widen<From, To>};
}

constexpr std::array types{
    stored<std::int64_t>("I64", "i8"),
    stored<std::uint64_t, std::int64_t>("U64", "u8"),
    stored<double>("F64", "f8"),
    stored<float>("F32", "f4"),
    stored<std::int32_t>("I32", "i4"),
    stored<std::uint32_t, std::int64_t>("U32", "u4"),
    stored<BFloat16>("BF16", ""),
    stored<Half, float>("F16", "f2"),
    stored<std::int16_t, std::int32_t>("I16", "i2"),
    stored<std::uint16_t, std::int32_t>("U16", "u2"),
    stored<std::int8_t, std::int32_t>("I8", "i1"),
    stored<std::uint8_t>("U8", "u1"),
    // Any byte but 0 is true, while a C++ bool must be 0 or 1.
    stored<std::uint8_t, bool>("BOOL", "b1"),
};

}  // namespace

const StoredType& stored_type_of(DType dtype) {
  return *std::ranges::find_if(types, [&](const StoredType& type) {
    return type.dtype == dtype && (type.widen == nullptr || dtype == DType::boolean);
  });
}

const StoredType& stored_type_named(std::string_view StoredType::* format, std::string_view name) {
  const auto found = std::ranges::find(types, name, format);
  if (name.empty() || found == types.end()) {
    fail("unsupported element type {}: only booleans, integers and reals of 16 to 64 bits load",
         excerpt(name));
  }
  return *found;
}

Tensor read_elements(const Shape& shape, const StoredType& type, std::endian order,
                     const std::function<void(std::span<std::byte>)>& read) {
  Tensor tensor = Tensor::empty(shape, type.dtype);
  const std::size_t size = shape.size() * type.bytes;
  Buffer<std::byte> narrow(Device::cpu(), type.widen ? size : 0);
  std::byte* const bytes = type.widen ? narrow.data() : address_of(tensor);
  read({bytes, size});
  if (order != std::endian::native && type.bytes > 1) {
    for (std::size_t at = 0; at < size; at += type.bytes) std::reverse(bytes + at, bytes + at + type.bytes);
  }
  if (type.widen) type.widen(bytes, address_of(tensor), shape.size());
  return tensor;
}

}  // namespace lamina::detail
