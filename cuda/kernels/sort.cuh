#pragma once

// Sorting and top-k. A block sorts a chunk of a row in shared memory with a bitonic network, which drops the
// worse half at each merge once a run has the k wanted. The chunks' winners go through the same kernel again.
// For a large k, sorted chunks are merged instead: each element finds its place by binary search.

#include "cuda/kernels/elements.cuh"
#include "framework/graph/sort_key.hpp"

namespace lamina {

/// The position breaks ties, which makes every sort stable.
template <class Key>
struct alignas(2 * sizeof(Key)) Item {
  unsigned position;
  Key key;

  /// Later than any other. As an int, its position is -1.
  LAMINA_INLINE static Item padding() { return {~0U, ~Key(0)}; }
  LAMINA_INLINE bool operator<(const Item& other) const {
    using Both = unsigned long long;
    if constexpr (sizeof(Key) == 4) return __builtin_bit_cast(Both, *this) < __builtin_bit_cast(Both, other);
    return key < other.key || (key == other.key && position < other.position);
  }
};

/// Leaves the `kept` least items of every `segment` at its start, in order. All sizes are powers of two.
template <int Threads, class Item>
LAMINA_INLINE void bitonic_sort(Item* items, int total, int segment, int kept) {
  bool was_in_warp = false;
  // Orders `pairs` pairs in each stretch of `size`. A warp within its own 64 items needs no barrier.
  const auto stage = [&](int size, int pairs, int span, auto partners) {
    const bool in_warp = span <= 64 && size <= kept;
    (in_warp && was_in_warp) ? __syncwarp() : __syncthreads();
    was_in_warp = in_warp;
    const int shift = __ffs(size) - __ffs(pairs);
    for (int i = threadIdx.x; i < total >> shift; i += Threads) {
      const int pair = i & (pairs - 1);
      Item* const stretch = items + ((i - pair) << shift);
      const int2 at = partners(pair);
      const Item a = stretch[at.x], b = stretch[at.y];
      if (b < a) stretch[at.x] = b, stretch[at.y] = a;
    }
  };
  for (int size = 2; size <= segment; size *= 2) {
    // One sorted run against the mirror image of the next, and then the half-cleaners.
    const int run = min(size / 2, kept);
    stage(size, run, size, [=](int pair) { return int2{pair, size / 2 + run - 1 - pair}; });
    for (int stride = run / 2; stride > 0; stride /= 2) {
      stage(size, min(size, kept) / 2, 2 * stride, [=](int pair) {
        const int low = 2 * pair - (pair & (stride - 1));
        return int2{low, low + stride};
      });
    }
  }
  __syncthreads();
}

/// For at most an item to a thread, each of which counts those before its own. Few items sort faster so.
template <class Item>
LAMINA_INLINE void rank_sort(Item* items, int count) {
  const Item own = threadIdx.x < count ? items[threadIdx.x] : Item::padding();
  int rank = 0;
#pragma unroll 8
  for (int i = 0; i < (threadIdx.x < count ? count : 0); ++i) rank += items[i] < own;
  __syncthreads();
  if (threadIdx.x < count) items[rank] = own;
  __syncthreads();
}

/// `Rows` has `T`, `descending`, and the `count` and `length` of the rows.
template <class Rows>
struct Sorter {
  enum Slot { elements, earlier, result };

  LAMINA_INLINE static auto item_at(void* const* slots, i64 row, int position) {
    const auto key =
        detail::sort_key(+load<typename Rows::T, 1>(slots[elements], row * Rows::length + position).get(0));
    return Item<decltype(+key)>{unsigned(position), Rows::descending ? ~key : key};
  }

  /// A row's `Candidates` are its elements, or if `Indirect`, the positions that an earlier pass kept. Each
  /// `Chunk` of them gives its first `Out` to a row of `Pitch`. A block has `Items` items.
  template <int Candidates, bool Indirect, int Chunk, int Kept, int Out, int Pitch, int Items, int Threads>
  LAMINA_INLINE static void sort_chunks(void* const* slots) {
    using Own = decltype(item_at(slots, 0, 0));
    constexpr int chunks = (Candidates + Chunk - 1) / Chunk;
    Own* const items = reinterpret_cast<Own*>(shared);
    const i64 first_chunk = i64(blockIdx.x) * (Items / Chunk);
    grid_dependency_wait();
    UNROLL
    for (int turn = 0; turn < Items / Threads; ++turn) {
      const int i = turn * Threads + threadIdx.x;
      const i64 chunk = first_chunk + i / Chunk, row = chunk / chunks;
      int at = int(chunk % chunks) * Chunk + i % Chunk;
      const bool exists = row < Rows::count && at < Candidates;
      if (Indirect) at = load<int, 1>(slots[earlier], row * Candidates + at, exists).get(0);
      items[i] = exists && at >= 0 ? item_at(slots, row, at) : Own::padding();
    }
    bitonic_sort<Threads>(items, Items, Chunk, Kept);
    for (int i = threadIdx.x; i < Items / Chunk * Out; i += Threads) {
      const i64 chunk = first_chunk + i / Out, row = chunk / chunks;
      const int at = int(chunk % chunks) * Out + i % Out;
      store(slots[result], row * Pitch + at, Pack<int, 1>{int(items[i / Out * Chunk + i % Out].position)},
            row < Rows::count && at < Pitch);
    }
  }

  /// Joins every `Ways` sorted runs of `Run` positions.
  template <i64 Run, int Ways>
  LAMINA_INLINE static void merge_runs(void* const* slots) {
    const i64 element = i64(blockIdx.x) * blockDim.x + threadIdx.x, row = element / Rows::length;
    grid_dependency_wait();
    if (row >= Rows::count) return;
    const auto sorted = [&](i64 at) {
      return item_at(slots, row, load<int, 1>(slots[earlier], row * Rows::length + at).get(0));
    };
    const auto own = sorted(element % Rows::length);
    const i64 first = element % Rows::length / (Ways * Run) * (Ways * Run);
    // In each run, how many come before it. The searches overlap.
    int before[Ways] = {};
    for (i64 step = Run; step > 0; step /= 2) {
      UNROLL
      for (int way = 0; way < Ways; ++way) {
        const i64 probe = first + way * Run + before[way] + step - 1;
        const bool inside = before[way] + step <= Run && probe < Rows::length;
        if (inside & (sorted(inside ? probe : 0) < own)) before[way] += step;
      }
    }
    i64 place = first;
    UNROLL
    for (int way = 0; way < Ways; ++way) place += before[way];
    store(slots[result], row * Rows::length + place, Pack<int, 1>{int(own.position)});
  }
};

}  // namespace lamina
