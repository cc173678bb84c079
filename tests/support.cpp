#include "tests/support.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

#include "framework/graph/trace.hpp"

namespace lamina::test {
namespace {

class Registered : public testing::Test {
 public:
  explicit Registered(std::function<void()> body) : body_(std::move(body)) {}

 private:
  void TestBody() override { body_(); }

  std::function<void()> body_;
};

template <class Distribution>
Tensor draw(const Shape& shape, Distribution distribution, std::uint64_t seed, DType dtype) {
  std::mt19937_64 generator(seed);
  std::vector<double> values(shape.size());
  for (double& value : values) value = distribution(generator);
  return tensor_of(shape, values, dtype);
}

}  // namespace

void add_test(const std::string& suite, const std::string& name, const std::function<void()>& body,
              const char* file, int line) {
  // Registered as a plain test, so that it can share a suite with TEST.
  testing::RegisterTest(suite.c_str(), name.c_str(), nullptr, nullptr, file, line,
                        [=]() -> testing::Test* { return new Registered(body); });
}

bool add_device_test(const std::string& suite, const std::string& name,
                     const std::function<void(Device)>& body, const char* file, int line) {
  for (const Device device : {Device::cpu(), Device::cuda()}) {
    const auto on_device = [=] {
      if (!device.available()) GTEST_SKIP() << "no GPU";
      body(device);
      device.synchronize();  // so that a queued fault fails the test that caused it
    };
    add_test(suite, name + (device.is_cuda() ? "/cuda" : "/cpu"), on_device, file, line);
  }
  return true;
}

void divide_among_ranks(const std::vector<Value>& values) {
  detail::Trace::current().step.wants_ranks = true;
  for (const Value value : values) detail::Trace::current().step.batches.push_back({value});
}

Tensor tensor_of(const Shape& shape, const std::vector<double>& values, DType dtype) {
  return Tensor(shape, values).to(dtype);
}

Tensor list_of(const std::vector<double>& values, DType dtype) {
  return tensor_of({std::ssize(values)}, values, dtype);
}

Tensor random_tensor(const Shape& shape, std::uint64_t seed, DType dtype) {
  return draw(shape, std::uniform_real_distribution(-1.0, 1.0), seed, dtype);
}

Tensor random_integers(const Shape& shape, int low, int high, std::uint64_t seed, DType dtype) {
  return draw(shape, std::uniform_int_distribution(low, high), seed, dtype);
}

double tolerance_of(Precision precision) {
  // Multiples of the unit roundoff. Floats and doubles round at every term of a sum. The narrow formats
  // sum in float and round only operands and results, a few times on the way through a small network.
  switch (precision) {
    case Precision::f64: return 64 * 0x1p-53;
    case Precision::f32: return 64 * 0x1p-24;
    case Precision::f16:
    case Precision::tf32: return 8 * 0x1p-11;
    default: return 8 * 0x1p-8;
  }
}

testing::AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "the shape is " << actual.shape() << ", not " << expected.shape();
  }
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double largest = 0;
  for (const double value : wanted) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool matches = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i])) ||
                         std::abs(got[i] - wanted[i]) <= tolerance * largest;
    if (!matches) {
      return testing::AssertionFailure() << "element " << i << " of " << actual.shape() << " is " << got[i]
                                         << ", not " << wanted[i] << " within " << tolerance * largest;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same(const Tensor& actual, const Tensor& expected) {
  return near(actual, expected, 0);
}

testing::AssertionResult throws(const std::function<void()>& action, const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos) {
        return testing::AssertionFailure() << '"' << part << "\" is not in \"" << message << '"';
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

Snapshot snapshot(const Model& model) {
  Snapshot copies;
  for (const auto& [path, variable] : model.state()) {
    copies.emplace(path, variable.tensor().clone().to(Device::cpu()));
  }
  return copies;
}

testing::AssertionResult near(const Snapshot& actual, const Snapshot& expected, double tolerance) {
  for (const auto& [path, tensor] : actual) {
    if (!expected.contains(path)) return testing::AssertionFailure() << path << " is not expected";
  }
  for (const auto& [path, tensor] : expected) {
    if (!actual.contains(path)) return testing::AssertionFailure() << path << " is missing";
    testing::AssertionResult result = near(actual.at(path), tensor, tolerance);
    if (!result) return result << " in " << path;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same(const Snapshot& actual, const Snapshot& expected) {
  return near(actual, expected, 0);
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "lamina-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::system_error(errno, std::generic_category(), pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace lamina::test
