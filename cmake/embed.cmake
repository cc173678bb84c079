# Writes the text of FILES into the C++ source OUTPUT.
set(entries "")
foreach(name IN LISTS FILES)
  file(READ ${name} text)
  string(APPEND entries "      KernelFile{\"${name}\", R\"lamina(${text})lamina\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include <array>

#include \"cuda/runtime/compiler.hpp\"

std::span<const lamina::detail::cuda::KernelFile> lamina::detail::cuda::kernel_files() {
  static constexpr std::array files{
${entries}  };
  return files;
}
")
