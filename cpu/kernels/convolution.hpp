#pragma once

#include <cstddef>

#include "framework/plan/plan.hpp"

namespace lamina::detail::cpu {

/// Any pass of any convolution, as im2col tiles around Eigen's matrix product.
void convolve(const Product& product, const std::byte* first, const std::byte* second, std::byte* result);

}  // namespace lamina::detail::cpu
