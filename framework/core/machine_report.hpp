#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "framework/core/fail.hpp"

namespace lamina::detail {

struct MachineReport {
  /// A line with what `find` gives, or with its error.
  void add(std::string_view subject, const std::function<std::string()>& find) {
    text += fmt::format("{:<11}", subject);
    try {
      text += find();
    } catch (const Error& error) {
      text += error.what();
    }
    text += '\n';
  }

  std::string text;
};

}  // namespace lamina::detail
