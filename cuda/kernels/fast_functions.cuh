#pragma once

// Shorter forms of some functions of floats.

#include "framework/graph/functions.hpp"

namespace lamina::fn {

#if __CUDA_ARCH__ >= 800
LAMINA_INLINE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

LAMINA_INLINE float two_to(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// These two are within 3e-7, in a third of the usual instructions, so that GELU and gates fit an epilogue.
LAMINA_INLINE float sigmoid(float x) {
  x = 1 + two_to(multiply(x, -1.44269504F));
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
LAMINA_INLINE float normal_cdf(float x) {
  // A minimax fit of the tail's logarithm, which goes on falling beyond the fitted range.
  constexpr float factors[] = {3.37371093e-5F,  -1.61290372e-4F, -1.91712097e-4F, 7.12687662e-3F,
                               -5.25336191e-2F, -0.459198266F,   -1.151106F,      -1};
  float power = -2.33489232e-6F;
#pragma unroll
  for (int i = 0; i < 8; ++i) power = multiply_add(power, fabsf(x), factors[i]);
  return x < 0 ? two_to(power) : 1 - two_to(power);
}

}  // namespace lamina::fn
