#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>

namespace lamina {

/// The type of a tensor's elements, in order of promotion up to f64. f16 ranks with bf16, and the two
/// together give f32.
enum class DType : std::uint8_t { boolean, u8, i32, i64, bf16, f32, f64, f16 };

/// How a model computes. `tf32`, `bf16` and `f16` keep float weights; none of them touches integers.
enum class Precision : std::uint8_t { f32, f64, tf32, bf16, f16 };

/// The enumerator's name, such as "f32".
std::string to_string(DType dtype);
std::string to_string(Precision precision);

/// The upper half of a float, rounded to nearest even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  constexpr explicit BFloat16(float value) : bits(0x7fc0) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    if (!is_nan) bits = static_cast<std::uint16_t>((wide + 0x7fffU + (wide >> 16 & 1U)) >> 16);
  }
  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// An IEEE half, rounded to nearest even. The largest is 65,504.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  constexpr explicit Float16(float value) : bits(0) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & 0x7fffffffU;
    // Adding a power of two that is 2^13 times as large leaves just a half's digits, rounded.
    const std::uint32_t exponent = size >> 23 < 113 ? 113 : size >> 23 > 143 ? 143 : size >> 23;
    const std::uint32_t power = (exponent + 13) << 23;
    const auto sum = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + std::bit_cast<float>(power));
    const std::uint32_t finite = ((exponent - 113) << 10) + (sum - power);
    bits = static_cast<std::uint16_t>((wide >> 16 & 0x8000U) | (size > 0x7f800000U  ? 0x7e00U
                                                                : size >> 23 >= 143 ? 0x7c00U
                                                                                    : finite));
  }
  constexpr operator float() const {
    const std::int32_t size = bits & 0x7fff;
    const std::int32_t subnormal = std::bit_cast<std::int32_t>(static_cast<float>(size) * 0x1p-24F);
    const std::int32_t wide = size < 0x400 ? subnormal : (size << 13) + ((size < 0x7c00 ? 112 : 224) << 23);
    return std::bit_cast<float>(static_cast<std::uint32_t>(wide) | (bits & 0x8000U) << 16);
  }
};

/// The C++ types that a tensor can hold.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::same_as<T, std::int32_t> ||
                  std::same_as<T, std::int64_t> || std::same_as<T, BFloat16> || std::same_as<T, Float16> ||
                  std::same_as<T, float> || std::same_as<T, double>;

/// The `DType` of a C++ type.
template <Element T>
inline constexpr DType dtype_of = std::same_as<T, bool>           ? DType::boolean
                                  : std::same_as<T, std::uint8_t> ? DType::u8
                                  : std::same_as<T, std::int32_t> ? DType::i32
                                  : std::same_as<T, std::int64_t> ? DType::i64
                                  : std::same_as<T, BFloat16>     ? DType::bf16
                                  : std::same_as<T, Float16>      ? DType::f16
                                  : std::same_as<T, float>        ? DType::f32
                                                                  : DType::f64;

/// Whether it is a floating-point type.
constexpr bool is_real(DType dtype) { return dtype >= DType::bf16; }

namespace detail {

/// Calls `function` with a value of the C++ type that `dtype` names.
template <class Function>
constexpr decltype(auto) with_type(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::boolean: return function(bool{});
    case DType::u8: return function(std::uint8_t{});
    case DType::i32: return function(std::int32_t{});
    case DType::i64: return function(std::int64_t{});
    case DType::bf16: return function(BFloat16{});
    case DType::f16: return function(Float16{});
    case DType::f32: return function(float{});
    default: return function(double{});
  }
}

}  // namespace detail

/// Bytes in one element.
constexpr std::size_t size_of(DType dtype) {
  return detail::with_type(dtype, [](auto element) { return sizeof element; });
}

}  // namespace lamina
