#include "cuda/runtime/kernel_name.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string_view>

namespace lamina::detail::cuda {

std::string kernel_name(const char* symbol) {
  // Without this test, a kernel named "f" would be read as the type float.
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  if (!demangled) return symbol;
  std::string_view name = demangled.get();
  if (constexpr std::string_view result = "void "; name.starts_with(result))
    name.remove_prefix(result.size());
  for (int depth = 0; !name.empty() && (depth > 0 || name.back() == ')'); name.remove_suffix(1)) {
    if (name.back() == ')') ++depth;
    if (name.back() == '(') --depth;
  }
  return std::string(name);
}

}  // namespace lamina::detail::cuda
