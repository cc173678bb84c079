#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include <lamina/core/buffer.hpp>
#include <lamina/core/dtype.hpp>
#include <lamina/core/shape.hpp>

namespace lamina {
namespace detail {
/// Waits for a copy between `tensor` and `other` if the tensor is borrowed, as its owner can't wait for it.
void finish_copy(const Tensor& tensor, Device other);
}  // namespace detail

/// A shape and a buffer, in row-major order: data that exists. Copies share the buffer.
class Tensor {
 public:
  /// A float tensor of shape [0].
  Tensor();
  /// Takes over `buffer`, which must hold `shape.size()` elements.
  template <Element T>
  Tensor(const Shape& shape, Buffer<T> buffer)
      : shape_(shape), dtype_(dtype_of<T>), buffer_(std::make_shared<Buffer<T>>(std::move(buffer))) {
    check_size(this->buffer<T>().size());
  }
  /// A CPU tensor with a copy of `values`.
  template <Element T>
    requires(!std::same_as<T, bool>)
  Tensor(const Shape& shape, const std::vector<T>& values)
      : Tensor(shape, Buffer<T>(Device::cpu(), std::span<const T>(values))) {}
  template <Element T>
  Tensor(const Shape& shape, std::initializer_list<T> values)
      : Tensor(shape, Buffer<T>(Device::cpu(), std::span<const T>(values))) {}

  /// A tensor whose values are unspecified.
  static Tensor empty(const Shape& shape, DType dtype, Device device = Device::cpu());
  /// A tensor with `value` in every element.
  static Tensor full(const Shape& shape, double value, DType dtype = DType::f32,
                     Device device = Device::cpu());
  /// A view of the caller's row-major elements on `device`, which must outlive it and its copies unless
  /// `owner` keeps them alive. Constant elements must only be read through it.
  template <Element T>
  static Tensor borrow(const Shape& shape, const T* elements, Device device = Device::cpu(),
                       std::shared_ptr<const void> owner = nullptr) {
    return borrowed(shape, dtype_of<T>, elements, device, std::move(owner));
  }
  /// The same on the host. It throws unless the sizes agree.
  template <class T, std::size_t Extent>
  static Tensor borrow(const Shape& shape, std::span<T, Extent> elements) {
    Tensor view = borrow(shape, elements.data());
    view.check_size(elements.size());
    return view;
  }

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  Device device() const;

  /// The shared buffer. Throws unless `T` is the element type.
  template <Element T>
  Buffer<T>& buffer() const {
    check_type(dtype_of<T>);
    return *static_cast<Buffer<T>*>(buffer_.get());
  }
  /// The elements on the host, converted to `T`.
  template <Element T>
    requires(!std::same_as<T, bool>)
  std::vector<T> to_vector() const {
    return converted(dtype_of<T>).template buffer<T>().to_vector();
  }
  /// The only element.
  double item() const;

  /// This tensor if it already is as asked, else a copy.
  Tensor to(Device device) const;
  Tensor to(DType dtype) const;
  /// A copy with a buffer of its own.
  Tensor clone() const;
  /// Shares the buffer.
  Tensor reshape(const Shape& shape) const;
  /// A copy of `count` entries of the first axis, from `first` on.
  Tensor rows(std::int64_t first, std::int64_t count) const;
  /// Overwrites the elements with those of `source`, which has this shape and any type and device.
  void copy_from(const Tensor& source) const;

 private:
  friend void detail::finish_copy(const Tensor& tensor, Device other);
  static Tensor borrowed(const Shape& shape, DType dtype, const void* elements, Device device,
                         std::shared_ptr<const void> owner);
  Tensor converted(DType dtype) const;
  void check_size(std::size_t size) const;
  void check_type(DType dtype) const;

  Shape shape_;
  DType dtype_;
  bool is_borrowed_ = false;
  std::shared_ptr<void> buffer_;
};

}  // namespace lamina
