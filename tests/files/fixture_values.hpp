#pragma once

// What make_fixtures.py put in fixtures/.

#include <limits>

#include "tests/support.hpp"

namespace lamina::test {

inline std::filesystem::path file_fixture(const std::string& name) {
  return std::filesystem::path("tests/files/fixtures") / name;
}

/// By NumPy's code for the stored type: the tensor that it must load as.
inline std::map<std::string, Tensor> fixture_values() {
  const auto integers = [](std::int64_t least, std::int64_t most, DType dtype) {
    return Tensor({2, 3}, std::vector<std::int64_t>{least, 1, 2, 3, 100, most}).to(dtype);
  };
  const Tensor reals =
      tensor_of({2, 3}, {-2.5, 0, 0.375, 0x1p-24, 32768, std::numeric_limits<double>::infinity()});
  return {{"b1", tensor_of({2, 3}, {0, 1, 1, 0, 0, 1}, DType::boolean)},
          {"u1", integers(0, 255, DType::u8)},
          {"i1", integers(-128, 127, DType::i32)},
          {"u2", integers(0, 65535, DType::i32)},
          {"i2", integers(-32768, 32767, DType::i32)},
          {"u4", integers(0, UINT32_MAX, DType::i64)},
          {"i4", integers(INT32_MIN, INT32_MAX, DType::i32)},
          {"u8", integers(0, INT64_MAX, DType::i64)},
          {"i8", integers(INT64_MIN, INT64_MAX, DType::i64)},
          {"f2", reals.to(DType::f32)},
          {"f4", reals.to(DType::f32)},
          {"f8", reals}};
}

}  // namespace lamina::test
