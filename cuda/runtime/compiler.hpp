#pragma once

#include <span>
#include <string>
#include <vector>

#include <lamina/cuda/kernel.hpp>

namespace lamina::detail::cuda {

/// A file that kernels may include, embedded at build time.
struct KernelFile {
  const char* name;
  const char* text;
};
std::span<const KernelFile> kernel_files();

/// Whether NVRTC is there, and doesn't know that card.
bool nvrtc_refuses(int architecture);
std::string describe_nvrtc();

/// The cubin or the PTX of CUDA source text, from the disk cache or from NVRTC. Needs no GPU.
std::string compile(const std::string& source, int architecture, bool ptx = false);

/// The module of each source, compiled side by side. The process keeps the 512 used last for later plans.
std::vector<Module> load_modules(const std::vector<std::string>& sources, int architecture);

}  // namespace lamina::detail::cuda
