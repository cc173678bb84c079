#include <lamina/core/dlpack.hpp>

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina {
namespace {

using detail::fail;

/// DLPack's code for each type. That of booleans has a name only from version 0.8 on.
constexpr std::array<std::pair<DType, int>, 8> dlpack_codes{{{DType::boolean, 6},
                                                             {DType::u8, kDLUInt},
                                                             {DType::i32, kDLInt},
                                                             {DType::i64, kDLInt},
                                                             {DType::bf16, kDLBfloat},
                                                             {DType::f16, kDLFloat},
                                                             {DType::f32, kDLFloat},
                                                             {DType::f64, kDLFloat}}};

DType dtype_from(DLDataType type) {
  for (const auto& [dtype, code] : dlpack_codes) {
    if (type.code == code && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  fail("from_dlpack: no DType has code {} with {} bits and {} lanes", type.code, type.bits, type.lanes);
}

Device device_from(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::cpu();
  if (device.device_type == kDLCUDA) return Device::cuda(device.device_id);
  fail("from_dlpack: the device of type {} is neither a CPU nor a CUDA GPU",
       static_cast<int>(device.device_type));
}

struct Exported {
  Tensor tensor;
  std::vector<std::int64_t> shape, strides;
  std::optional<DLManagedTensor> managed = std::nullopt;
};

}  // namespace

Tensor from_dlpack(DLManagedTensor* tensor) {
  if (tensor == nullptr || tensor->dl_tensor.ndim < 0) fail("from_dlpack: was given no tensor");
  const DLTensor& given = tensor->dl_tensor;
  Shape shape;
  for (const std::int64_t size : std::span(given.shape, given.ndim)) shape.push_back(size);
  std::int64_t dense = 1;
  for (int axis = given.ndim - 1; axis >= 0 && given.strides != nullptr && shape.size() > 0;
       dense *= shape[axis--]) {
    if (shape[axis] > 1 && given.strides[axis] != dense)
      fail("from_dlpack: axis {} of {} has stride {}, not {}; make the tensor contiguous first", axis, shape,
           given.strides[axis], dense);
  }
  // It takes the tensor over only when nothing can fail any more.
  const std::shared_ptr<DLManagedTensor*> owner(new DLManagedTensor*(nullptr), [](DLManagedTensor** held) {
    if (*held != nullptr && (*held)->deleter != nullptr) (*held)->deleter(*held);
    delete held;
  });
  Tensor view = detail::with_type(dtype_from(given.dtype), [&]<class T>(T) {
    const auto* first =
        reinterpret_cast<const T*>(static_cast<const std::byte*>(given.data) + given.byte_offset);
    return Tensor::borrow(shape, first, device_from(given.device), owner);
  });
  *owner = tensor;
  return view;
}

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  const Device device = tensor.device();
  const Shape& shape = tensor.shape();
  device.synchronize();
  auto* const own =
      new Exported{tensor, {shape.begin(), shape.end()}, std::vector<std::int64_t>(shape.rank(), 1)};
  for (int axis = shape.rank() - 2; axis >= 0; --axis)
    own->strides[axis] = own->strides[axis + 1] * shape[axis + 1];
  const int code = std::ranges::find(dlpack_codes, tensor.dtype(), &std::pair<DType, int>::first)->second;
  own->managed = DLManagedTensor{
      {detail::address_of(tensor),
       {device.is_cuda() ? kDLCUDA : kDLCPU, device.is_cuda() ? device.index() : 0},
       shape.rank(),
       {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(tensor.dtype())), 1},
       own->shape.data(),
       own->strides.data(),
       0},
      own,
      [](DLManagedTensor* managed) { delete static_cast<Exported*>(managed->manager_ctx); }};
  return &*own->managed;
}

}  // namespace lamina
