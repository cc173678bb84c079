#pragma once

#include "framework/core/runtime.hpp"
#include "framework/plan/backend.hpp"

namespace lamina::detail::cpu {

Runtime& runtime();
Backend& backend();

}  // namespace lamina::detail::cpu
