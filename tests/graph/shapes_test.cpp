#include "tests/graph/loops.hpp"
#include "tests/support.hpp"

namespace lamina::test::shapes_test {
namespace {

/// The element of the input at an index.
using Reader = std::function<double(const Index&)>;
using Formula = std::function<double(const Reader&, const Index&)>;

/// Checks `op` on an input of shape [3, 4, 5], against `formula` and finite differences.
void add(const std::string& name, const std::function<Value(Value)>& op, const Shape& shape,
         const Formula& formula) {
  add_device_test("ShapeOps", name, [=](Device device) {
    const Tensor x = random_tensor({3, 4, 5}, 1);
    const std::vector<double> values = x.to_vector<double>();
    const Reader read = [&](const Index& index) { return values.at(offset_of(x.shape(), index)); };
    std::vector<double> expected;
    for (const Index& index : indices_of(shape)) expected.push_back(formula(read, index));
    EXPECT_TRUE(same(run_once(device, op, x), tensor_of(shape, expected)));

    const auto layer = [&](Scope& self, Value) { return op(self.parameter("x", x.shape(), uniform(-1, 1))); };
    const GradientReport report = check_gradients(input(1) | layer, {.device = device});
    EXPECT_TRUE(report) << report;
  });
}

bool add_ops() {
  add(
      "reshape", [](Value x) { return reshape(x, {-1, 5}); }, {12, 5},
      [](const Reader& x, const Index& i) { return x({i[0] / 4, i[0] % 4, i[1]}); });
  add(
      "permute", [](Value x) { return permute(x, {2, 0, -2}); }, {5, 3, 4},
      [](const Reader& x, const Index& i) { return x({i[1], i[2], i[0]}); });
  add(
      "reshape_transposed", [](Value x) { return reshape(transpose(x, 0, -1), {2, 30}); }, {2, 30},
      [](const Reader& x, const Index& i) {
        const std::int64_t flat = i[0] * 30 + i[1];
        return x({flat % 3, flat / 3 % 4, flat / 12});
      });
  add(
      "broadcast_to", [](Value x) { return broadcast_to(reshape(x, {3, 1, 20}), {2, 3, 2, 20}); },
      {2, 3, 2, 20}, [](const Reader& x, const Index& i) { return x({i[1], i[3] / 5, i[3] % 5}); });
  add(
      "slice", [](Value x) { return slice(x, 1, 1, 3); }, {3, 2, 5},
      [](const Reader& x, const Index& i) { return x({i[0], i[1] + 1, i[2]}); });
  add(
      "slice_with_remainder", [](Value x) { return slice(x, -1, 0, 5, 3); }, {3, 4, 2},
      [](const Reader& x, const Index& i) { return x({i[0], i[1], 3 * i[2]}); });
  add(
      "pad", [](Value x) { return pad(x, 1, 2, 1, 7.5); }, {3, 7, 5},
      [](const Reader& x, const Index& i) { return i[1] < 2 || i[1] > 5 ? 7.5 : x({i[0], i[1] - 2, i[2]}); });
  add(
      "pad_then_compute", [](Value x) { return slice(pad(x + 1, 2, 1, 0) * 2, 2, 0, 4, 2); }, {3, 4, 2},
      [](const Reader& x, const Index& i) { return i[2] == 0 ? 0 : (x({i[0], i[1], 1}) + 1) * 2; });
  add(
      "cat", [](Value x) { return cat({x, -slice(x, 1, 3, 4), x}, -2); }, {3, 9, 5},
      [](const Reader& x, const Index& i) {
        return i[1] == 4 ? -x({i[0], 3, i[2]}) : x({i[0], i[1] % 5, i[2]});
      });
  const auto picks = [] { return abs(arange(5) - 3); };  // 3, 2, 1, 0, 1
  add(
      "index_select", [=](Value x) { return index_select(x, 1, picks()); }, {3, 5, 5},
      [](const Reader& x, const Index& i) { return x({i[0], std::abs(i[1] - 3), i[2]}); });
  add(
      "index_select_last", [=](Value x) { return index_select(x, -1, cast(picks(), DType::i64)); }, {3, 4, 5},
      [](const Reader& x, const Index& i) { return x({i[0], i[1], std::abs(i[2] - 3)}); });
  return true;
}

const bool ops_added = add_ops();

DEVICE_TEST(ShapeOps, MakeValuesFromNothing) {
  const Results results = run_once(
      device, [] { return std::array{full({2, 1}, 0.1, DType::f64), arange(3), arange(2, DType::f32)}; });
  EXPECT_TRUE(same(results[0], tensor_of({2, 1}, {0.1, 0.1})));
  EXPECT_TRUE(same(results[1], list_of({0, 1, 2})));
  EXPECT_EQ(results[1].dtype(), DType::i32);
  EXPECT_TRUE(same(results[2], list_of({0, 1})));
  EXPECT_EQ(results[2].dtype(), DType::f32);
}

DEVICE_TEST(Shapes, SqueezeAndShorthands) {
  const Tensor column({3, 1}, {1.0, 2.0, 6.0});
  const auto function = [](Value x) {
    Value y = squeeze(x, -1);
    y += 3;
    y *= 4;
    y -= 2;
    y /= 2;
    return cat({y, stack({amax(x), amin(x), var(x)}, 0)}, 0);
  };
  EXPECT_TRUE(same(run_once(device, function, column), list_of({7, 9, 17, 6, 1, 7})));
  EXPECT_TRUE(throws([&] { run_once(device, [](Value x) { return squeeze(x, 0); }, column); }, {"[3, 1]"}));
}

}  // namespace
}  // namespace lamina::test::shapes_test
