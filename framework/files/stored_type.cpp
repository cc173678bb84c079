#include "framework/files/stored_type.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/files/file.hpp"

namespace lamina::detail {
namespace {

/// What the largest exponent means.
enum class Specials : std::uint8_t { ieee, one_nan, nan_for_minus_zero };

template <int Exponent, Specials Kind>
struct Float8 {
  std::uint8_t bits;

  explicit operator float() const {
    constexpr int digits = 7 - Exponent;
    constexpr unsigned sign = 1U << (digits + Exponent), top = (1U << Exponent) - 1;
    constexpr unsigned bias = top / 2 + (Kind == Specials::nan_for_minus_zero ? 1 : 0);
    if (Kind == Specials::one_nan && (bits & (sign - 1)) == sign - 1) return NAN;
    if (Kind == Specials::nan_for_minus_zero && bits == sign) return NAN;
    const unsigned exponent = bits >> digits & top, fraction = bits & ((1U << digits) - 1);
    const unsigned wide_exponent = Kind == Specials::ieee && exponent == top ? 0xff : exponent + 127 - bias;
    const float magnitude = exponent == 0
                                ? static_cast<float>(fraction) / (1U << (bias + digits - 1))
                                : std::bit_cast<float>(wide_exponent << 23 | fraction << (23 - digits));
    return (bits & sign) != 0 ? -magnitude : magnitude;
  }
};

/// The scale of a block in the MX formats.
struct PowerOfTwo {
  std::uint8_t exponent;

  explicit operator float() const { return exponent == 0xff ? NAN : std::ldexp(1.0F, exponent - 127); }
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
    stored<Float16, float>("F16", "f2"),
    stored<std::int16_t, std::int32_t>("I16", "i2"),
    stored<std::uint16_t, std::int32_t>("U16", "u2"),
    stored<Float8<4, Specials::one_nan>, float>("F8_E4M3", ""),
    stored<Float8<5, Specials::ieee>, float>("F8_E5M2", ""),
    stored<Float8<4, Specials::nan_for_minus_zero>, float>("F8_E4M3FNUZ", ""),
    stored<Float8<5, Specials::nan_for_minus_zero>, float>("F8_E5M2FNUZ", ""),
    stored<PowerOfTwo, float>("F8_E8M0", ""),
    stored<std::int8_t, std::int32_t>("I8", "i1"),
    stored<std::uint8_t>("U8", "u1"),
    // Any byte but 0 is true, while a C++ bool must be 0 or 1.
    stored<std::uint8_t, bool>("BOOL", "b1"),
};

}  // namespace

const StoredType& stored_type_of(DType dtype) {
  // Halves are written as they are, but read as floats.
  if (dtype == DType::f16) return stored_type_named(&StoredType::safetensors, "F16");
  return *std::ranges::find_if(types, [&](const StoredType& type) {
    return type.dtype == dtype && (type.widen == nullptr || dtype == DType::boolean);
  });
}

const StoredType& stored_type_named(std::string_view StoredType::* format, std::string_view name) {
  const auto found = std::ranges::find(types, name, format);
  if (name.empty() || found == types.end()) {
    fail("unsupported element type {}: only booleans, integers and reals of 8 to 64 bits load",
         excerpt(name));
  }
  return *found;
}

Tensor narrowed(const Tensor& reals, DType half) {
  const Tensor host = reals.to(Device::cpu());
  Tensor rounded = host.to(half);
  const std::vector<double> before = host.to_vector<double>();
  for (std::size_t at = 0; const float x : rounded.to_vector<float>()) {
    if (std::isinf(x) && !std::isinf(before[at]))
      fail("{} is too large for {}", before[at], stored_type_of(half).safetensors);
    ++at;
  }
  return rounded;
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
