#include <lamina/core/tensor.hpp>

#include <algorithm>

#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"

namespace lamina {

using detail::address_of;
using detail::bytes_of;
using detail::fail;
using detail::with_type;

std::byte* detail::address_of(const Tensor& tensor) {
  return with_type(tensor.dtype(),
                   [&]<class T>(T) { return reinterpret_cast<std::byte*>(tensor.buffer<T>().data()); });
}

Tensor::Tensor() : Tensor(Shape{0}, Buffer<float>()) {}

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device) {
  return with_type(dtype, [&]<class T>(T) { return Tensor(shape, Buffer<T>(device, shape.size())); });
}

Tensor Tensor::full(const Shape& shape, double value, DType dtype, Device device) {
  const Tensor host = empty(shape, dtype);
  with_type(dtype,
            [&]<class T>(T) { std::fill_n(host.buffer<T>().data(), shape.size(), static_cast<T>(value)); });
  return host.to(device);
}

void detail::finish_copy(const Tensor& tensor, Device other) {
  for (const Device device : {tensor.device(), other}) {
    if (tensor.is_borrowed_ && device.is_cuda()) runtime(device).wait();
  }
}

Tensor Tensor::borrowed(const Shape& shape, DType dtype, const void* elements, Device device,
                        std::shared_ptr<const void> owner) {
  if ((elements == nullptr && shape.size() > 0) ||
      reinterpret_cast<std::uintptr_t>(elements) % size_of(dtype) != 0)
    fail("borrow: {} isn't an address of {} elements", elements, dtype);
  Tensor view = empty({0}, dtype, device);
  view.shape_ = shape;
  view.is_borrowed_ = true;
  // Steps that are still queued may read it, as a data set. A device that has failed reads nothing more.
  const auto wait = [device, kept = owner](const void*) {
    try {
      detail::runtime(device).wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  };
  if (device.is_cuda()) owner = std::shared_ptr<const void>(nullptr, wait);
  with_type(dtype, [&]<class T>(T) {
    const auto held = std::make_shared<std::pair<Buffer<T>, std::shared_ptr<const void>>>();
    held->first.memory_ = {device, const_cast<void*>(elements), bytes_of(view)};
    held->second = std::move(owner);
    view.buffer_ = {held, &held->first};
  });
  return view;
}

Device Tensor::device() const {
  return with_type(dtype_, [&]<class T>(T) { return buffer<T>().device(); });
}

double Tensor::item() const {
  if (shape_.size() != 1) fail("item: the tensor must have one element, but its shape is {}", shape_);
  return to_vector<double>()[0];
}

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  Tensor copy = empty(shape_, dtype_, device);
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::to(DType dtype) const { return dtype == dtype_ ? *this : converted(dtype).to(device()); }

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  const Tensor source = to(Device::cpu());
  Tensor result = empty(shape_, dtype);
  with_type(dtype_, [&]<class From>(From) {
    with_type(dtype, [&]<class To>(To) {
      const From* from = source.buffer<From>().data();
      std::transform(from, from + shape_.size(), result.buffer<To>().data(),
                     [](From element) { return static_cast<To>(element); });
    });
  });
  return result;
}

Tensor Tensor::clone() const {
  Tensor copy = empty(shape_, dtype_, device());
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::reshape(const Shape& shape) const {
  if (shape.size() != shape_.size())
    fail("reshape: the tensor {} and the new shape {} differ in size", shape_, shape);
  Tensor view = *this;
  view.shape_ = shape;
  return view;
}

Tensor Tensor::rows(std::int64_t first, std::int64_t count) const {
  if (shape_.rank() == 0 || first < 0 || count < 0 || count > shape_[0] - first) {
    fail("rows: {} rows from row {} on don't fit shape {}", count, first, shape_);
  }
  Tensor part = empty(shape_.erased(0).inserted(0, count), dtype_, device());
  const std::size_t skipped = first * shape_.erased(0).size() * size_of(dtype_);
  detail::copy_bytes(device(), address_of(part), device(), address_of(*this) + skipped, bytes_of(part));
  return part;
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.shape_ != shape_) fail("can't copy a tensor of shape {} into one of {}", source.shape_, shape_);
  const Tensor same_type = source.converted(dtype_);
  detail::copy_bytes(device(), address_of(*this), same_type.device(), address_of(same_type), bytes_of(*this));
  detail::finish_copy(same_type, device());
  detail::finish_copy(*this, same_type.device());
}

void Tensor::check_size(std::size_t size) const {
  if (std::cmp_not_equal(size, shape_.size())) {
    fail("a tensor of shape {} needs {} elements, but got {}", shape_, shape_.size(), size);
  }
}

void Tensor::check_type(DType dtype) const {
  if (!buffer_) fail("this tensor has been moved from");
  if (dtype != dtype_) fail("the tensor holds {}, not {}", dtype_, dtype);
}

}  // namespace lamina
