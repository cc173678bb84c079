#pragma once

// A custom op with bugs to choose from: each row's convolution with (1, 2, 4), at stride 2 and padding 1.

#include <functional>

#include "tests/support.hpp"

namespace lamina::test {

/// Compiles its argument, and keeps the text for the GPU.
#define LAMINA_PLANTED(...) \
  __VA_ARGS__               \
  inline constexpr const char* planted_source = #__VA_ARGS__;

// clang-format off
LAMINA_PLANTED(
enum class Bug {
  none, slightly_off, one_element, swaps_two, skips_gradient, skips_output, overwrites, never_clears,
  ignores_remainder
};

struct Planted {
  Bug bug;
  /* The element that some bugs hit, in row-major order. */
  long long victim;
  bool backward;
  long long rows, width, windows;
  const double* in;
  double* out;

  void forward_row(long long row) const {
    for (long long window = 0; window < windows; ++window) {
      double total = 0;
      for (int tap = 0; tap < 3; ++tap) {
        const long long column = 2 * window + tap - 1;
        if (column >= 0 && column < width) total += (1 << tap) * in[row * width + column];
      }
      if (bug != Bug::skips_output || row * windows + window != victim) out[row * windows + window] = total;
    }
  }

  void backward_row(long long row) const {
    const long long reach = bug == Bug::ignores_remainder ? 2 * windows - 1 : width;
    for (long long column = 0; column < width; ++column) {
      const long long at = row * width + column;
      double total = bug == Bug::never_clears ? out[at] : 0;
      for (int tap = 0; tap < 3; ++tap) {
        const long long twice = column + 1 - tap;
        if (twice < 0 || twice % 2 != 0 || twice / 2 >= windows || column >= reach) continue;
        total = (bug == Bug::overwrites ? 0 : total) + (1 << tap) * in[row * windows + twice / 2];
      }
      if (bug == Bug::slightly_off || (bug == Bug::one_element && at == victim)) total *= 1.001;
      if (bug != Bug::skips_gradient || at != victim) out[at] = total;
    }
    if (bug == Bug::swaps_two && row == victim / width) {
      const double first = out[victim];
      out[victim] = out[victim + 1];
      out[victim + 1] = first;
    }
  }

  void run_row(long long row) const { backward ? backward_row(row) : forward_row(row); }
};
)
// clang-format on

/// Set by the tests that are built only with CUDA.
inline void (*launch_planted)(const Planted& work, const Stream& stream) = nullptr;

}  // namespace lamina::test
