#pragma once

#include <fmt/format.h>

#include <string>
#include <type_traits>

#include <lamina/core/device.hpp>
#include <lamina/core/error.hpp>
#include <lamina/core/shape.hpp>

namespace lamina::detail {

template <class T>
struct ToStringFormatter : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Error(fmt::format(message, std::forward<Arguments>(arguments)...));
}

}  // namespace lamina::detail

template <>
struct fmt::formatter<lamina::Shape> : lamina::detail::ToStringFormatter<lamina::Shape> {};
template <>
struct fmt::formatter<lamina::DType> : lamina::detail::ToStringFormatter<lamina::DType> {};
template <>
struct fmt::formatter<lamina::Device> : lamina::detail::ToStringFormatter<lamina::Device> {};
