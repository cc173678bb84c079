#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <lamina/core/tensor.hpp>

namespace lamina {

/// Reads a NumPy array to the CPU. Types that Lamina lacks widen without loss.
Tensor read_npy(const std::filesystem::path& path);
/// The arrays that `numpy.savez` or `savez_compressed` wrote, by name.
std::map<std::string, Tensor> read_npz(const std::filesystem::path& path);
/// Replaces `path` atomically. bf16, which NumPy lacks, is written as float.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace lamina
