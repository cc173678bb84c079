#pragma once

#include "framework/core/ranks.hpp"
#include "tests/support.hpp"

/// A `DEVICE_TEST` that is skipped outside a job. Its body also sees `ranks`.
#define RANKS_TEST(Name)                                                     \
  void InJob##Name(::lamina::Device device, ::lamina::detail::Ranks& ranks); \
  DEVICE_TEST(Ranks, Name) {                                                 \
    ::lamina::detail::Ranks* ranks = ::lamina::detail::Ranks::current;       \
    if (ranks == nullptr) GTEST_SKIP() << "needs mpirun and --distributed";  \
    InJob##Name(device, *ranks);                                             \
  }                                                                          \
  void InJob##Name(::lamina::Device device, [[maybe_unused]] ::lamina::detail::Ranks& ranks)
