#pragma once

#include <string>

namespace lamina::detail::cuda {

/// A kernel's C++ name without its result and parameters, such as "ops::scale<float>". A symbol that isn't
/// mangled stays as it is.
std::string kernel_name(const char* symbol);

}  // namespace lamina::detail::cuda
