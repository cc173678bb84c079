#pragma once

// The drawings of a report, as HTML.

#include <cstdint>
#include <string>
#include <vector>

namespace lamina::detail {

/// A chart with a value of each curve for each epoch. `validation` may be empty.
std::string curves_svg(const std::vector<double>& training, const std::vector<double>& validation);

/// A PNG as a data URI. `pixels` are rows of `width` RGB triples.
std::string png_uri(const std::vector<std::uint8_t>& pixels, int width);

}  // namespace lamina::detail
