#pragma once

// What the tests share. They run from the repository's root.

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <lamina/lamina.hpp>

/// Defines the tests "Suite.Name/cpu" and "Suite.Name/cuda", whose body sees `device`.
#define DEVICE_TEST(Suite, Name)                                                       \
  void Suite##Name(::lamina::Device device);                                           \
  const bool Suite##Name##Added =                                                      \
      ::lamina::test::add_device_test(#Suite, #Name, Suite##Name, __FILE__, __LINE__); \
  void Suite##Name(::lamina::Device device)

namespace lamina::test {

/// How many seeds each test of random graphs takes on the CPU. `--graphs=N` sets it.
inline unsigned random_graphs = 300;

/// Registers a test whose name is only known at run time.
void add_test(const std::string& suite, const std::string& name, const std::function<void()>& body,
              const char* file = __builtin_FILE(), int line = __builtin_LINE());
/// Registers `body` once for each device. Without a GPU the second test is skipped.
bool add_device_test(const std::string& suite, const std::string& name,
                     const std::function<void(Device)>& body, const char* file = __builtin_FILE(),
                     int line = __builtin_LINE());

Tensor tensor_of(const Shape& shape, const std::vector<double>& values, DType dtype = DType::f64);
/// A tensor with one axis.
Tensor list_of(const std::vector<double>& values, DType dtype = DType::f64);
/// Uniform between -1 and 1.
Tensor random_tensor(const Shape& shape, std::uint64_t seed, DType dtype = DType::f64);
/// Uniform from `low` to `high`, both included.
Tensor random_integers(const Shape& shape, int low, int high, std::uint64_t seed, DType dtype = DType::i32);

/// What a short computation may lose in `precision`, as a share of its largest result.
double tolerance_of(Precision precision);
/// Equal shapes, and no element further off than `tolerance` times the largest finite one expected.
/// Infinities and NaNs must match. Types and devices may differ.
testing::AssertionResult near(const Tensor& actual, const Tensor& expected,
                              double tolerance = tolerance_of(Precision::f64));
/// Equal shapes and values.
testing::AssertionResult same(const Tensor& actual, const Tensor& expected);
/// `action` throws an `Error` whose message contains all of `parts`.
testing::AssertionResult throws(const std::function<void()>& action, const std::vector<std::string>& parts);

/// In a job, makes the ranks divide these values along their first axes.
void divide_among_ranks(const std::vector<Value>& values);

/// Traces `function` and runs it once.
template <class Function, class... Tensors>
Results run_once(Device device, const Function& function, const Tensors&... arguments) {
  const auto traced = [&](const std::vector<Value>& values) {
    divide_among_ranks(values);
    return detail::invoke(function, values);
  };
  return Step(traced, {.device = device})(arguments...);
}

/// A copy of a model's parameters and state, by path.
using Snapshot = std::map<std::string, Tensor>;
Snapshot snapshot(const Model& model);
testing::AssertionResult near(const Snapshot& actual, const Snapshot& expected, double tolerance);
testing::AssertionResult same(const Snapshot& actual, const Snapshot& expected);

/// A new private folder, removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace lamina::test
