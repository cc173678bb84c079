#include <dlpack/dlpack.h>

#include "tests/support.hpp"

namespace lamina::test::borrow_test {
namespace {

TEST(Borrow, ViewsTheCallersMemory) {
  std::vector<float> values{1, 2, 3, 4, 5};
  const std::size_t before = Device::cpu().memory().current;
  const Tensor view = Tensor::borrow({2, 2}, std::span(values).subspan(1));
  EXPECT_EQ(Device::cpu().memory().current, before);
  values[1] = 9;
  EXPECT_TRUE(same(view, tensor_of({2, 2}, {9, 3, 4, 5})));
  view.reshape({4}).copy_from(list_of({6, 7, 8, 0}));
  EXPECT_EQ(values, (std::vector<float>{1, 6, 7, 8, 0}));
  EXPECT_TRUE(throws([&] { Tensor::borrow({2, 2}, std::span(values)); }, {"[2, 2]", "5"}));
  EXPECT_TRUE(throws([&] { Tensor::borrow({1}, static_cast<float*>(nullptr)); }, {"borrow", "f32"}));
}

TEST(Borrow, KeepsItsOwnerAlive) {
  auto values = std::make_shared<std::vector<int>>(3, 7);
  const std::weak_ptr<void> watch = values;
  Tensor view = Tensor::borrow({3}, values->data(), Device::cpu(), values).reshape({1, 3});
  values.reset();
  EXPECT_TRUE(same(view, Tensor::full({1, 3}, 7)));
  view = Tensor();
  EXPECT_TRUE(watch.expired());
}

DEVICE_TEST(Borrow, APredictionLandsInTheCallersMemory) {
  const Model model(
      input(3) | linear(2) | tap([](const Tapped& seen) { EXPECT_EQ(seen.activation.shape()[1], 2); }),
      {.device = device});
  const Tensor x = random_tensor({2, 3}, 1, DType::f32);
  for (const Device home : {Device::cpu(), device}) {
    // Neither view starts on a vector's boundary.
    Buffer<float> memory(home, 12, 0);
    const Tensor in = Tensor::borrow({2, 3}, memory.data() + 1, home);
    const Tensor out = Tensor::borrow({2, 2}, memory.data() + 7, home);
    in.copy_from(x);
    model.predict_into(out, in);
    EXPECT_TRUE(same(out, model.predict(x)));
    EXPECT_EQ(memory.to_vector().back(), 0);
    EXPECT_EQ(evaluate(model, Dataset(in, out), mse()).loss, 0);
  }
  EXPECT_TRUE(throws([&] { model.predict_into(Tensor::full({2, 3}, 0), x); }, {"f32 [2, 2]", "f32 [2, 3]"}));
  EXPECT_TRUE(throws([&] { model.predict_into(Tensor::full({2, 2}, 0, DType::f64), x); }, {"f64"}));
  EXPECT_TRUE(
      throws([&] { model.predict_outputs_into(std::array{x, x}, {&x, 1}); }, {"1 output", "2 tensor"}));
}

DEVICE_TEST(Borrow, PinnedMemoryMayBeRefilledOnceACallReturns) {
  const std::int64_t count = 1 << 20;
  PinnedBuffer<float> memory(device, count);
  const Variable total(Tensor::full({}, 0, DType::f64, device));
  Step add([&](Value x) { total.assign(total + sum(cast(x, DType::f64))); }, {.device = device});
  for (int value = 1; value <= 8; ++value) {
    std::fill_n(memory.data(), count, value);
    add(Tensor::borrow({count}, memory.data()));
  }
  EXPECT_EQ(total.tensor().item(), 36 * count);
}

DEVICE_TEST(Dlpack, SharesEveryType) {
  const std::vector<std::tuple<DType, int, int>> types{
      {DType::boolean, 6, 8}, {DType::u8, 1, 8},   {DType::i32, 0, 32}, {DType::i64, 0, 64},
      {DType::bf16, 4, 16},   {DType::f32, 2, 32}, {DType::f64, 2, 64}, {DType::f16, 2, 16}};
  for (const auto& [dtype, code, bits] : types) {
    const Tensor original = Tensor::full({2, 3}, 0, dtype, device);
    DLManagedTensor* const managed = to_dlpack(original);
    const DLTensor& described = managed->dl_tensor;
    EXPECT_EQ(described.dtype.code, code);
    EXPECT_EQ(described.dtype.bits, bits);
    EXPECT_EQ(described.device.device_type, device.is_cuda() ? 2 : 1);
    EXPECT_EQ(std::vector(described.strides, described.strides + described.ndim),
              (std::vector<std::int64_t>{3, 1}));
    const Tensor view = from_dlpack(managed);
    view.copy_from(Tensor::full({2, 3}, 1));
    EXPECT_EQ(view.dtype(), dtype);
    EXPECT_TRUE(same(original, Tensor::full({2, 3}, 1)));
  }
}

TEST(Dlpack, CallsTheDeleterOnceUnlessItRefuses) {
  std::array<float, 5> values{0, 1, 2, 3, 4};
  std::array<std::int64_t, 3> shape{2, 1, 2}, strides{1, 99, 2};
  int deleted = 0;
  DLManagedTensor managed{{values.data(), {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, shape.data(), strides.data(), 4},
                          &deleted,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  EXPECT_TRUE(throws([&] { from_dlpack(&managed); }, {"axis 2", "contiguous"}));
  strides = {2, 99, 1};
  managed.dl_tensor.dtype.bits = 8;
  EXPECT_TRUE(throws([&] { from_dlpack(&managed); }, {"8 bits"}));
  managed.dl_tensor.dtype.bits = 32;
  {
    const Tensor view = from_dlpack(&managed).reshape({4});
    EXPECT_TRUE(same(view, list_of({1, 2, 3, 4})));
    EXPECT_EQ(deleted, 0);
  }
  EXPECT_EQ(deleted, 1);
}

}  // namespace
}  // namespace lamina::test::borrow_test
