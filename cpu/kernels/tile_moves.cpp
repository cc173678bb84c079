#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/kernels/tile_ops.hpp"

namespace lamina::detail::cpu {
namespace {

/// A tile's floats are already rounded to their type.
template <class To, class From>
To converted(From x) {
  if constexpr (std::is_same_v<To, BFloat16>)
    return std::bit_cast<To>(static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(x) >> 16));
  return static_cast<To>(x);
}

/// Copies `count` elements, at least `Width`, in whole vectors: the last overlaps the one before. Only a
/// `Width` of 8 or more takes over two.
template <int Width, bool Repeats, class To, class From>
void copy_run(To* __restrict to, const From* __restrict from, int count) {
  const auto piece = [&](int at) {
    if constexpr (std::is_same_v<To, From> && !Repeats) {
      std::memcpy(to + at, from + at, Width * sizeof(To));
    } else {
      for (int i = 0; i < Width; ++i) (to + at)[i] = converted<To>(Repeats ? *from : (from + at)[i]);
    }
  };
  piece(0);
  for (int at = Width; Width >= 8 && at < count - Width; at += Width) piece(at);
  if (count > Width) piece(count - Width);
}

/// Calls `visit(place among the values, offset in memory, length)` for each run whose guard holds, and
/// `skip(place, length)` for the others.
template <class Visit, class Skip>
void each_run(const Pattern& pattern, const Transfer& transfer, Visit visit, Skip skip) {
  const int length = pattern.length;
  const int count = transfer.count;
  const std::int64_t* start = &pattern.starts[transfer.first == 0 ? 0 : transfer.first / length];
  const int passed = transfer.first == 0 ? 0 : transfer.first % length;
  const std::int64_t offset = transfer.offset;
  const auto* guard = reinterpret_cast<const std::int32_t*>(transfer.guard);
  const std::byte* dynamic = transfer.dynamic;
  if (guard == nullptr && dynamic == nullptr && passed == 0) {
    int place = 0;
    for (; place + length <= count; place += length) visit(place, offset + *start++, length);
    if (place < count) visit(place, offset + *start, count - place);
    return;
  }
  if (guard == nullptr && pattern.dynamic_varies && passed == 0 && count % length == 0) {
    const auto gather = [&](const auto* extra) {
      for (int place = 0; place < count; place += length)
        visit(place, offset + *start++ + extra[place], length);
    };
    return pattern.wide ? gather(reinterpret_cast<const std::int64_t*>(dynamic))
                        : gather(reinterpret_cast<const std::int32_t*>(dynamic));
  }
  for (int place = 0, skipped = passed; place < count; ++start, skipped = 0) {
    const int own = std::min(length - skipped, count - place);
    const std::int64_t extra =
        dynamic == nullptr ? 0
        : pattern.wide ? reinterpret_cast<const std::int64_t*>(dynamic)[pattern.dynamic_varies ? place : 0]
                       : reinterpret_cast<const std::int32_t*>(dynamic)[pattern.dynamic_varies ? place : 0];
    guard == nullptr || guard[pattern.guard_varies ? place : 0] != 0
        ? visit(place, offset + *start + skipped * pattern.stride + extra, own)
        : skip(place, own);
    place += own;
  }
}

template <class T, bool Stores>
[[gnu::flatten]] void move(const Pattern& pattern, const Transfer& transfer) {
  T* memory = reinterpret_cast<T*>(transfer.memory);
  auto* held = reinterpret_cast<Held<T>*>(transfer.values);
  const std::int64_t stride = pattern.stride;
  const auto skip = [=](int place, int length) {
    if (!Stores) std::fill_n(held + place, length, 0);
  };
  const auto one = [=](int place, std::int64_t at, int /*length*/) {
    if constexpr (Stores) {
      memory[at] = converted<T>(held[place]);
    } else {
      held[place] = static_cast<Held<T>>(memory[at]);
    }
  };
  const auto singly = [=](int place, std::int64_t at, int length) {
    for (int i = 0; i < length; ++i) one(place + i, at + i * stride, 1);
  };
  const auto by_vectors = [&]<int Width, bool Repeats>() {
    const auto visit = [=](int place, std::int64_t at, int length) {
      if (length < Width) return singly(place, at, length);
      Stores ? copy_run<Width, false>(memory + at, held + place, length)
             : copy_run<Width, Repeats>(held + place, memory + at, length);
    };
    each_run(pattern, transfer, visit, skip);
  };
  if (pattern.length == 1) return each_run(pattern, transfer, one, skip);
  const auto by_length = [&]<bool Repeats>() {
    pattern.length < 4    ? by_vectors.template operator()<2, Repeats>()
    : pattern.length < 8  ? by_vectors.template operator()<4, Repeats>()
    : pattern.length < 32 ? by_vectors.template operator()<8, Repeats>()
                          : by_vectors.template operator()<32, Repeats>();
  };
  if (stride == 0 && !Stores) return by_length.template operator()<true>();
  stride == 1 ? by_length.template operator()<false>() : each_run(pattern, transfer, singly, skip);
}

template <class T>
void index(const Pattern& pattern, const Transfer& transfer) {
  T* __restrict values = reinterpret_cast<T*>(transfer.values);
  const std::int64_t* starts = &pattern.starts[transfer.first];
  for (int i = 0, count = transfer.count; i < count; ++i)
    values[i] = static_cast<T>(transfer.offset + starts[i]);
}

}  // namespace

Move index_op(DType dtype) { return dtype == DType::i64 ? index<std::int64_t> : index<std::int32_t>; }
Move load_op(DType dtype) {
  return with_type(dtype, []<class T>(T) -> Move { return move<T, false>; });
}
Move store_op(DType dtype) {
  return with_type(dtype, []<class T>(T) -> Move { return move<T, true>; });
}

}  // namespace lamina::detail::cpu
