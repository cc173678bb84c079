#pragma once

#include <functional>

#include <lamina/files/safetensors.hpp>

namespace lamina::detail {

/// Is asked once for each tensor.
using Wanted = std::function<bool(const std::string& name)>;

/// `read_safetensors` for some of the tensors. The others may have types that Lamina can't read.
TensorFile read_wanted(const std::filesystem::path& path, const Wanted& wanted, bool verify = true);

}  // namespace lamina::detail
