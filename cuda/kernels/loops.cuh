#pragma once

// Maps and reductions around generated programs. A program covers `lanes` neighbouring columns of one
// row: `fetch` makes its loads, so that several can be in flight, and `apply` does the rest.

#include "cuda/kernels/elements.cuh"

namespace lamina {

constexpr int loop_threads = 256;

/// A thread's `Turns` packs lie a block apart, so they mostly share their channels' coefficients.
template <class Body, int Turns>
LAMINA_INLINE void map(void* const* slots, unsigned block) {
  using Counter = typename Body::Counter;
  constexpr Counter step = loop_threads * Body::lanes;
  static_assert(Turns == 1 || Body::columns % (Turns * step) == 0);
  const Counter first = Counter(block) * Turns * step + threadIdx.x * Body::lanes;
  if (first >= Body::columns) return;
  typename Body::Fetched fetched[Turns];
  UNROLL
  for (int i = 0; i < Turns; ++i) fetched[i] = Body::fetch(slots, 0, first + i * step);
  Nothing nothing;
  UNROLL
  for (int i = 0; i < Turns; ++i) Body::apply(slots, 0, first + i * step, fetched[i], nothing, nothing);
}

template <class T>
LAMINA_INLINE T from_lane(T value, int flipped_bits) {
  if constexpr (sizeof(T) < 4) {
    return T(__shfl_xor_sync(~0U, int(value), flipped_bits));
  } else {
    return __shfl_xor_sync(~0U, value, flipped_bits);
  }
}

/// Runs `Body` at every `Step`-th position from `first` to `end`, with several loads of `Bytes` in flight.
template <class Body, int Bytes, auto Step, auto End, class Counter, class Place, class Accumulators>
LAMINA_INLINE void strided_loop(void* const* slots, Counter first, Place place, Accumulators& accumulators,
                                Counter end = End) {
  constexpr int most = Bytes > 64 ? 2 : Bytes > 16 ? 4 : Bytes > 8 ? 8 : 16;
  constexpr int batch = (End + Step - 1) / Step < most ? (End + Step - 1) / Step : most;
  for (Counter base = first; base < end; base += batch * Step) {
    typename Body::Fetched fetched[batch];
    UNROLL
    for (int i = 0; i < batch; ++i) {
      const auto [row, column] = place(base + i * Step < end ? base + i * Step : base);
      fetched[i] = Body::fetch(slots, row, column);
    }
    UNROLL
    for (int i = 0; i < batch; ++i) {
      const auto [row, column] = place(base + i * Step);
      if (base + i * Step < end) Body::apply(slots, row, column, fetched[i], Nothing{}, accumulators);
    }
  }
}

template <class Counter>
struct Place {
  Counter row, column;
};

/// A total for each column. A block takes `Across` packs of columns, and every `Parts`-th band of rows. If
/// those are `Band` rows, it first runs `prepare(number of the band)` for each.
template <class Body, class Finish, int Across, int Parts, int Band = 0, class Prepare = int>
LAMINA_INLINE void reduce_rows(void* const* slots, unsigned block, Prepare prepare = {}) {
  using Counter = typename Body::Counter;
  constexpr int down = loop_threads / Across, width = Across * Body::lanes;
  // The threads whose sums meet in scratch, and the columns that they finish at a time.
  constexpr int team = Across < 32 ? 32 : Across, stretch = width < loop_threads ? width : loop_threads;
  const unsigned part = block % Parts, offset = threadIdx.x % Across * Body::lanes;
  const Counter left = Counter(block / Parts) * width, column = left + offset;
  const auto finishes = [&](int first) {
    return threadIdx.x < stretch && left + first + threadIdx.x < Body::columns;
  };
  typename Finish::Fetched fetched;
  if (finishes(0)) fetched = Finish::fetch(slots, part, left + threadIdx.x);

  typename Body::template Accumulators<Body::lanes> accumulators;
  if constexpr (Band > 0) {
    constexpr Counter bands = (Body::rows + Band - 1) / Band;
    for (Counter done = part; done < bands; done += Parts) {
      const Counter top = (bands - 1 - done) * Band;  // the last rows are still in the cache
      prepare(top / Band);
      __syncthreads();
      const auto place = [&](Counter row) { return Place<Counter>{top + row, column}; };
      const Counter end = column < Body::columns ? fn::minimum<Counter>(Band, Body::rows - top) : 0;
      strided_loop<Body, Body::row_bytes, down, Band>(slots, Counter(threadIdx.x / Across), place,
                                                      accumulators, end);
    }
    __syncthreads();
  } else if (column < Body::columns) {
    const auto place = [&](Counter row) { return Place<Counter>{row, column}; };
    strided_loop<Body, Body::row_bytes, Parts * down, Body::rows>(
        slots, Counter(part * down + threadIdx.x / Across), place, accumulators);
  }

  UNROLL
  for (int first = 0; first < width; first += stretch) {
    typename Body::template Accumulators<1> result;
    accumulators.each(result, [&]<class T>(T* own, T* out, auto combine) {
      T* scratch = reinterpret_cast<T*>(shared);
      UNROLL
      for (int l = 0; l < Body::lanes; ++l) {
        UNROLL
        for (int bit = Across; bit < 32; bit *= 2) own[l] = combine(own[l], from_lane(own[l], bit));
        if (threadIdx.x % team < Across && offset - first < stretch)
          scratch[threadIdx.x / team * stretch + offset - first + l] = own[l];
      }
      __syncthreads();
      UNROLL
      for (int other = 0; other < loop_threads / team; ++other) {
        if (finishes(first)) *out = combine(*out, scratch[other * stretch + threadIdx.x]);
      }
      __syncthreads();
    });
    if (!finishes(first)) continue;
    if (first > 0) fetched = Finish::fetch(slots, part, left + first + threadIdx.x);
    Nothing nothing;
    Finish::apply(slots, part, left + first + threadIdx.x, fetched, result, nothing);
  }
}

/// A total for each row. `Across` threads share a row, and take every `Parts`-th stretch of it.
template <class Body, class Finish, int Across, int Parts>
LAMINA_INLINE void reduce_columns(void* const* slots, unsigned block) {
  using Counter = typename Body::Counter;
  constexpr int width = Across * Body::lanes;
  const unsigned part = block % Parts;
  const Counter row = Counter(block / Parts) * (loop_threads / Across) + threadIdx.x / Across;
  const bool finishes = threadIdx.x % Across == 0 && row < Body::rows;
  typename Finish::Fetched fetched;
  if (finishes) fetched = Finish::fetch(slots, part, row);

  typename Body::template Accumulators<Body::lanes> accumulators;
  if (row < Body::rows) {
    const auto place = [&](Counter column) { return Place<Counter>{row, column}; };
    strided_loop<Body, sizeof(typename Body::Fetched), Parts * width, Body::columns>(
        slots, Counter(part * width + threadIdx.x % Across * Body::lanes), place, accumulators);
  }

  typename Body::template Accumulators<1> result;
  accumulators.each(result, [&]<class T>(T* own, T* out, auto combine) {
    UNROLL
    for (int l = 0; l < Body::lanes; ++l) *out = combine(*out, own[l]);
    UNROLL
    for (int bit = 1; bit < Across && bit < 32; bit *= 2) *out = combine(*out, from_lane(*out, bit));
    if constexpr (Across > 32) {
      T* scratch = reinterpret_cast<T*>(shared) + threadIdx.x / 32;
      if (threadIdx.x % 32 == 0) *scratch = *out;
      __syncthreads();
      UNROLL
      for (int warp = 1; warp < Across / 32; ++warp) {
        if (finishes) *out = combine(*out, scratch[warp]);
      }
      __syncthreads();
    }
  });
  Nothing nothing;
  if (finishes) Finish::apply(slots, part, row, fetched, result, nothing);
}

}  // namespace lamina
