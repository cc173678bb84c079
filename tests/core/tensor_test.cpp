#include <cmath>
#include <limits>

#include "tests/support.hpp"

namespace lamina::test::tensor_test {
namespace {

DEVICE_TEST(Tensor, CopiesShareAndClonesDoNot) {
  const Tensor tensor = tensor_of({2, 2}, {1, 2, 3, 4}).to(device);
  const Tensor view = tensor.reshape({4});
  const Tensor clone = tensor.clone();
  tensor.copy_from(Tensor::full({2, 2}, 9, DType::i32));
  EXPECT_EQ(view.to_vector<double>(), (std::vector<double>{9, 9, 9, 9}));
  EXPECT_EQ(clone.to_vector<double>(), (std::vector<double>{1, 2, 3, 4}));
  EXPECT_EQ(clone.device(), device);
}

DEVICE_TEST(Tensor, ConvertsBetweenAllTypes) {
  const std::array dtypes{DType::u8, DType::i32, DType::i64, DType::bf16, DType::f32, DType::f64};
  for (const DType from : dtypes) {
    const Tensor tensor = list_of({0, 1, 200}, from).to(device);
    EXPECT_EQ(tensor.to(DType::boolean).to_vector<int>(), (std::vector{0, 1, 1}));
    for (const DType to : dtypes) {
      const Tensor converted = tensor.to(to);
      EXPECT_EQ(converted.dtype(), to);
      EXPECT_EQ(converted.device(), device);
      EXPECT_EQ(converted.to_vector<int>(), (std::vector{0, 1, 200}));
    }
  }
}

DEVICE_TEST(Tensor, TakesRows) {
  const Tensor tensor = tensor_of({3, 2}, {1, 2, 3, 4, 5, 6}).to(device);
  EXPECT_TRUE(same(tensor.rows(1, 2), tensor_of({2, 2}, {3, 4, 5, 6})));
  EXPECT_EQ(tensor.rows(3, 0).shape(), (Shape{0, 2}));
  EXPECT_TRUE(throws([&] { tensor.rows(2, 2); }, {"rows", "[3, 2]"}));
  EXPECT_TRUE(throws([&] { tensor.rows(-1, 1); }, {"rows", "[3, 2]"}));
}

TEST(Tensor, NamesWhatDoesNotFit) {
  const Tensor tensor = Tensor::full({2, 3}, 0);
  EXPECT_TRUE(throws([] { tensor_of({2, 3}, {1}); }, {"[2, 3]", "6", "1"}));
  EXPECT_TRUE(throws([&] { tensor.buffer<double>(); }, {"f32", "f64"}));
  EXPECT_TRUE(throws([&] { tensor.item(); }, {"[2, 3]"}));
  EXPECT_TRUE(throws([&] { tensor.reshape({5}); }, {"[2, 3]", "[5]"}));
  EXPECT_TRUE(throws([&] { tensor.copy_from(Tensor::full({6}, 0)); }, {"[2, 3]", "[6]"}));
}

TEST(BFloat16, RoundsToNearestEven) {
  EXPECT_EQ(BFloat16(1 + 0x1p-8F), 1.0F);
  EXPECT_EQ(BFloat16(1 + 0x1.1p-8F), 1 + 0x1p-7F);
  EXPECT_EQ(BFloat16(1 + 0x3p-8F), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isinf(float{BFloat16(std::numeric_limits<float>::max())}));
  EXPECT_TRUE(std::isnan(float{BFloat16(std::bit_cast<float>(0x7f800001U))}));
}

}  // namespace
}  // namespace lamina::test::tensor_test
