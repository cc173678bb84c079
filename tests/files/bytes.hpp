#pragma once

// Files and tensors as raw bytes.

#include <fstream>
#include <random>
#include <sstream>

#include "framework/core/bytes.hpp"
#include "tests/support.hpp"

namespace lamina::test {

inline std::string read_bytes(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

inline std::filesystem::path write_bytes(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

inline std::string little_endian(std::uint64_t number, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> 8 * i);
  return text;
}

/// The same type, shape and bits, for CPU tensors.
inline testing::AssertionResult identical(const Tensor& actual, const Tensor& expected) {
  const auto describe = [](const Tensor& tensor) {
    const std::byte* first = detail::address_of(tensor);
    return std::tuple(to_string(tensor.dtype()), to_string(tensor.shape()),
                      std::vector(first, first + detail::bytes_of(tensor)));
  };
  if (describe(actual) == describe(expected)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got " << to_string(actual.dtype()) << actual.shape() << " "
                                     << testing::PrintToString(actual.to_vector<double>());
}

/// A tensor of any type and of up to four axes, some of them empty.
inline Tensor arbitrary_tensor(std::mt19937& random) {
  Shape shape;
  for (auto axes = random() % 5; axes > 0; --axes) shape.push_back(random() % 5);
  return random_integers(shape, 0, 255, random(), static_cast<DType>(random() % 7));
}

/// Every prefix of `good` is refused by name, and random damage to it loads or is refused likewise.
inline void expect_damage_is_handled(const std::string& good,
                                     const std::function<void(const std::filesystem::path&)>& read) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder / "damaged";
  for (std::size_t size = 0; size < good.size(); ++size) {
    EXPECT_TRUE(throws([&] { read(write_bytes(path, good.substr(0, size))); }, {path.string()})) << size;
  }
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged = good;
    const char other = trial % 2 ? static_cast<char>(random()) : good[random() % good.size()];
    damaged[random() % good.size()] = other;
    try {
      read(write_bytes(path, damaged));
    } catch (const Error& error) {
      const std::string message = error.what();
      EXPECT_TRUE(message.starts_with(path.string()) && message.find('\n') == std::string::npos) << message;
    }
  }
}

}  // namespace lamina::test
