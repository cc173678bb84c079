#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <utility>

namespace lamina::detail {

/// A vector of numbers whose first few lie in the object. Planning makes millions of short ones.
template <class T, std::uint32_t Inline>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() = default;
  explicit SmallVector(std::size_t count) { resize(count); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    resize(std::distance(first, last));
    std::copy(first, last, begin());
  }
  SmallVector(std::initializer_list<T> list) : SmallVector(list.begin(), list.end()) {}
  SmallVector(const SmallVector& other) : SmallVector(other.begin(), other.end()) {}
  SmallVector(SmallVector&& other) noexcept { swap(other); }
  SmallVector& operator=(SmallVector other) noexcept { return swap(other), *this; }
  ~SmallVector() = default;

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return heap_ ? heap_.get() : inline_; }
  const T* begin() const { return heap_ ? heap_.get() : inline_; }
  T* end() { return begin() + size_; }
  const T* end() const { return begin() + size_; }
  T& operator[](std::size_t at) { return begin()[at]; }
  const T& operator[](std::size_t at) const { return begin()[at]; }
  const T& back() const { return end()[-1]; }

  /// New elements are 0. The heap has room for the next power of two.
  void resize(std::size_t count) {
    if (count > Inline && count > (heap_ ? std::bit_ceil(size_) : Inline)) {
      auto larger = std::make_unique_for_overwrite<T[]>(std::bit_ceil(count));
      std::copy(begin(), end(), larger.get());
      heap_ = std::move(larger);
    }
    if (count > size_) std::fill(end(), begin() + count, T{});
    size_ = static_cast<std::uint32_t>(count);
  }
  void push_back(T value) { resize(size_ + 1), end()[-1] = value; }
  void insert(const T* place, T value) {
    const auto at = place - begin();
    push_back(value);
    std::rotate(begin() + at, end() - 1, end());
  }
  void erase(T* place) { std::copy(place + 1, end(), place), --size_; }

  bool operator==(const SmallVector& other) const { return std::ranges::equal(*this, other); }
  auto operator<=>(const SmallVector& other) const {
    return std::lexicographical_compare_three_way(begin(), end(), other.begin(), other.end());
  }

 private:
  void swap(SmallVector& other) noexcept {
    std::swap(heap_, other.heap_), std::swap(inline_, other.inline_), std::swap(size_, other.size_);
  }

  std::unique_ptr<T[]> heap_;
  T inline_[Inline] = {};
  std::uint32_t size_ = 0;
};

}  // namespace lamina::detail
