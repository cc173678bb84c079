#pragma once

#include "framework/graph/element_work.hpp"

namespace lamina::detail::cpu {

void run_elements(const ElementWork& work);

}  // namespace lamina::detail::cpu
