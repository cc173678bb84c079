#include <algorithm>

#include "cpu/kernels/tile_ops.hpp"

namespace lamina::detail::cpu {
namespace {

/// Calls `visit(place in the tile, offset, stride, length)` for each stretch with a single stride.
template <class Visit>
void each_stretch(const Walk& walk, std::int64_t first, int count, Visit visit) {
  const int levels = static_cast<int>(walk.runs.size());
  const Run inner = walk.runs[levels - 1];
  const Run outer = walk.runs[levels - 2];
  for (int done = 0; done < count;) {
    std::int64_t rest = first + done;
    std::int64_t skip = rest % inner.extent;
    rest /= inner.extent;
    const std::int64_t stretches = outer.extent - rest % outer.extent;
    std::int64_t offset = walk.offset;
    for (int level = levels - 2; rest > 0; --level) {
      offset += rest % walk.runs[level].extent * walk.runs[level].stride;
      rest /= walk.runs[level].extent;
    }
    for (std::int64_t i = 0; i < stretches && done < count; ++i, skip = 0, offset += outer.stride) {
      const int length = static_cast<int>(std::min<std::int64_t>(inner.extent - skip, count - done));
      visit(done, offset + skip * inner.stride, inner.stride, length);
      done += length;
    }
  }
}

/// Calls `visit(place in the tile, offset)` for each element whose guard holds.
template <class Visit>
void each_element(const Walk& walk, Tile* dynamic, Tile* guard, std::int64_t first, int count, Visit visit) {
  each_stretch(walk, first, count, [&](int place, std::int64_t offset, std::int64_t stride, int length) {
    for (int i = place; i < place + length; ++i, offset += stride) {
      if (guard != nullptr && guard->as<std::int32_t>()[i] == 0) continue;
      const std::int64_t extra = dynamic == nullptr ? 0
                                 : walk.wide        ? dynamic->as<std::int64_t>()[i]
                                                    : dynamic->as<std::int32_t>()[i];
      visit(i, offset + extra);
    }
  });
}

template <class T>
void index(const Walk& walk, Tile& values, Tile* /*dynamic*/, Tile* /*guard*/, std::int64_t first,
           int count) {
  each_stretch(walk, first, count, [&](int place, std::int64_t offset, std::int64_t stride, int length) {
    for (int i = 0; i < length; ++i) values.as<T>()[place + i] = static_cast<T>(offset + i * stride);
  });
}

template <class To, class From>
void copy(To* __restrict to, std::int64_t to_stride, const From* __restrict from, std::int64_t from_stride,
          int count) {
  if (to_stride == 1 && from_stride == 1) {
    for (int i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, static_cast<To>(*from));
  } else {
    for (int i = 0; i < count; ++i) to[i * to_stride] = static_cast<To>(from[i * from_stride]);
  }
}

template <class T>
void load(const Walk& walk, Tile& values, Tile* dynamic, Tile* guard, std::int64_t first, int count) {
  const T* memory = reinterpret_cast<const T*>(walk.base);
  Held<T>* held = values.as<Held<T>>();
  if (guard != nullptr) std::fill_n(held, count, 0);
  if (dynamic != nullptr || guard != nullptr) {
    each_element(walk, dynamic, guard, first, count, [&](int i, std::int64_t at) { held[i] = memory[at]; });
    return;
  }
  each_stretch(walk, first, count, [&](int place, std::int64_t at, std::int64_t stride, int length) {
    copy(held + place, 1, memory + at, stride, length);
  });
}

template <class T>
void store(const Walk& walk, Tile& values, Tile* dynamic, Tile* guard, std::int64_t first, int count) {
  T* memory = reinterpret_cast<T*>(walk.base);
  const Held<T>* held = values.as<Held<T>>();
  if (dynamic != nullptr || guard != nullptr) {
    each_element(walk, dynamic, guard, first, count,
                 [&](int i, std::int64_t at) { memory[at] = static_cast<T>(held[i]); });
    return;
  }
  each_stretch(walk, first, count, [&](int place, std::int64_t at, std::int64_t stride, int length) {
    copy(memory + at, stride, held + place, 1, length);
  });
}

}  // namespace

Move index_op(DType dtype) { return dtype == DType::i64 ? index<std::int64_t> : index<std::int32_t>; }
Move load_op(DType dtype) {
  return with_type(dtype, []<class T>(T) -> Move { return load<T>; });
}
Move store_op(DType dtype) {
  return with_type(dtype, []<class T>(T) -> Move { return store<T>; });
}

}  // namespace lamina::detail::cpu
