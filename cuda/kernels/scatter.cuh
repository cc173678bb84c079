#pragma once

// Scatters without atomics on the table: each entry has one owner, which takes its values in order. So the
// result is that of a plain loop.

#include "cuda/kernels/sort.cuh"

namespace lamina {

/// `P` has the fields of `detail::ScatterProblem`, with `T` and `Key` for the types. A line is the entries
/// that one list of keys addresses, each of `width` elements, which a thread moves `Lanes` at a time.
template <class P, int Lanes>
class Scatterer {
 public:
  static constexpr i64 width = P::keys_have_inner ? 1 : P::inner, keys_each = P::inner / width,
                       lines = P::parts * P::outer * keys_each, vectors = width / Lanes;

  /// For few keys: a thread owns one vector of every entry of its line.
  LAMINA_INLINE static void by_columns(void* const* slots) {
    const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    const Scatterer line(slots, thread / vectors);
    grid_dependency_wait();
    for (i64 turn = line.begin_; turn < line.end_ && thread < lines * vectors; ++turn) {
      if (const i64 key = line.key_at(turn); key >= 0)
        line.update(key, thread % vectors, 1, [=](int) { return turn; });
    }
  }

  /// A block owns every `Owners`-th entry of its line, and `Band` vectors of each. It reads all the keys,
  /// lists its own in shared memory, and sorts them, so that one thread can sum all the values of an entry.
  template <int Owners, int Band, int Threads>
  LAMINA_INLINE static void by_entries(void* const* slots) {
    constexpr int bands = (vectors + Band - 1) / Band, each = 7, capacity = 8 * Threads;
    const unsigned owner = blockIdx.x % Owners;
    const i64 first_vector = i64(blockIdx.x / Owners % bands) * Band;
    const Scatterer line(slots, blockIdx.x / Owners / bands);
    auto* const list = reinterpret_cast<Item<unsigned>*>(shared);
    auto* const listed = reinterpret_cast<int*>(list + capacity);
    typename P::Key next[each];
    const auto fetch = [&](i64 first) {
      UNROLL
      for (int i = 0; i < each; ++i) {
        const i64 turn = first + i * Threads + threadIdx.x;
        next[i] = turn < line.end_ ? line.key_at(turn) : -1;
      }
    };
    if (threadIdx.x == 0) *listed = 0;
    __syncthreads();
    grid_dependency_wait();
    fetch(line.begin_);

    for (i64 first = line.begin_; first < line.end_; first += each * Threads) {
      int place = 0;
      UNROLL
      for (int i = 0; i < each; ++i) {
        if (next[i] < 0 || next[i] % Owners != owner) continue;
        place = atomicAdd(listed, 1);
        list[place] = {unsigned(first + i * Threads + threadIdx.x), unsigned(next[i] / Owners)};
      }
      fetch(first + each * Threads);
      // It goes on while the list has room for another round.
      if (!__syncthreads_or(place >= capacity - each * Threads) && first + each * Threads < line.end_)
        continue;

      const int count = *listed;
      if (count <= min(Threads, 512)) {
        rank_sort(list, count);
      } else {
        const int padded = 1 << (32 - __clz(count - 1));
        for (int i = count + threadIdx.x; i < padded; i += Threads) list[i] = Item<unsigned>::padding();
        bitonic_sort<Threads>(list, padded, padded, padded);
      }
      if (threadIdx.x == 0) *listed = 0;
      for (int work = threadIdx.x; work < count * Band; work += Threads) {
        const int head = work / Band;
        const unsigned key = list[head].key;
        if ((head > 0 && list[head - 1].key == key) || first_vector + work % Band >= vectors) continue;
        int run = 1;
        while (head + run < count && list[head + run].key == key) ++run;
        line.update(i64(key) * Owners + owner, first_vector + work % Band, run,
                    [&](int i) { return list[head + i].position; });
      }
      __syncthreads();
    }
  }

 private:
  enum Slot { keys, values, table };
  using T = typename P::T;

  LAMINA_INLINE Scatterer(void* const* slots, i64 line)
      : slots_(slots),
        column_(line % keys_each),
        table_(line / keys_each),
        outer_(table_ % P::outer),
        begin_(P::length * (table_ / P::outer) / P::parts),
        end_(P::length * (table_ / P::outer + 1) / P::parts) {}

  LAMINA_INLINE typename P::Key key_at(i64 turn) const {
    const i64 row = (P::keys_have_outer ? outer_ : 0) * P::length + turn;
    return load<typename P::Key, 1>(slots_[keys], row * keys_each + column_).get(0);
  }

  /// Gives one vector of an entry the values of `count` turns.
  LAMINA_INLINE void update(i64 key, i64 vector, int count, auto turn_of) const {
    const i64 within = column_ + vector * Lanes, at = (table_ * P::entries + key) * P::inner + within;
    const auto value = [&](int i) {
      return load<T, Lanes>(slots_[values], (outer_ * P::length + turn_of(i)) * P::inner + within);
    };
    if constexpr (P::adds) {
      Pack<T, Lanes> sum = load<T, Lanes>(slots_[table], at);
#pragma unroll 8
      for (int i = 0; i < count; ++i) {
        const Pack<T, Lanes> term = value(i);
        UNROLL
        for (int l = 0; l < Lanes; ++l) sum.set(l, sum.get(l) + term.get(l));
      }
      store(slots_[table], at, sum);
    } else {
      store(slots_[table], at, value(count - 1));
    }
  }

  void* const* slots_;
  const i64 column_, table_, outer_, begin_, end_;
};

}  // namespace lamina
