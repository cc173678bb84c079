#pragma once

// Narrow products and the maps between them in one kernel. A warpgroup takes a tile of 64 rows through all of
// them. The filters and the products' operands lie in shared memory, and the sums over rows in registers.

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/mma.cuh"
#include "cuda/kernels/wgmma.cuh"

namespace lamina {

/// What a program gives in place of an index, for a slot that is a tile.
struct InTile {
  unsigned row, column;

  LAMINA_INLINE int offset() const { return swizzled(row % 64, column / 8, 64) + column % 8 * 2; }
};
template <class T, int Count>
LAMINA_INLINE Pack<T, Count> load(const void* tile, InTile at, bool) {
  return bit_cast<Pack<T, Count>>(
      *reinterpret_cast<const Word<2 * Count>*>(static_cast<const char*>(tile) + at.offset()));
}
template <class T, int Count>
LAMINA_INLINE void store(void* tile, InTile at, const Pack<T, Count>& pack, bool) {
  *reinterpret_cast<Word<2 * Count>*>(static_cast<char*>(tile) + at.offset()) =
      bit_cast<Word<2 * Count>>(pack);
}

/// Rows and columns that nothing writes must stay zero, so the tile that is short of rows comes first.
template <int Rows>
struct Chain {
  int top = ((Rows + 63) / 64 - 1 - blockIdx.x) * 64;
  int turn = 0;

  LAMINA_INLINE explicit Chain(int bytes) {
    for (int at = 16 * threadIdx.x; at < bytes; at += 16 * 128) *reinterpret_cast<uint4*>(shared + at) = {};
    __syncthreads();
    grid_dependency_wait();
  }
  LAMINA_INLINE int next_top() const { return top - 64 * int(gridDim.x); }
  LAMINA_INLINE void advance() { top = next_top(), turn ^= 1; }
  LAMINA_INLINE bool has(int row) const { return Rows % 64 == 0 || row < Rows; }
  LAMINA_INLINE static void meet() { publish_to_async_proxy(), __syncthreads(); }

  /// `Count` rows from `first` on, of a matrix of `All` rows.
  template <int Count, int Pitch, int All = Rows>
  LAMINA_INLINE static void copy_in(int offset, const void* matrix, int first) {
    each_vector<Count, Pitch / 8, 128>([&](int row, int vector) {
      copy_async<16>(address(offset) + swizzled(row, vector, Count), matrix,
                     (first + row) * Pitch + 8 * vector, first + row < All);
    });
  }
  template <int Pitch>
  LAMINA_INLINE void copy_out(int offset, void* matrix) const {
    each_vector<64, Pitch / 8, 128>([&](unsigned row, unsigned vector) {
      store(matrix, (top + row) * Pitch + 8 * vector,
            load<Half, 8>(shared + offset, InTile{row, 8 * vector}, true), has(top + row));
    });
  }

  template <class Body>
  LAMINA_INLINE void map(void* const* slots) const {
    constexpr int across = Body::columns / Body::lanes, turns = (across + 1) / 2,
                  batch = turns < 4 ? turns : 4;
    for (unsigned first = threadIdx.x; first < 64 * across; first += 128 * batch) {
      const auto each = [&](auto visit) {
        UNROLL
        for (int i = 0; i < batch; ++i) {
          const unsigned at = first + 128 * i;
          if ((across % (2 * batch) == 0 || at < 64 * across) && has(top + at / across))
            visit(i, top + at / across, at % across * Body::lanes);
        }
      };
      typename Body::Fetched fetched[batch];
      each([&](int i, int row, int column) { fetched[i] = fetch<Body>(slots, row, column); });
      Nothing nothing;
      each(
          [&](int i, int row, int column) { Body::apply(slots, row, column, fetched[i], nothing, nothing); });
    }
  }

  /// A forward pass or a data gradient, of `Depth` terms.
  template <int Depth, int Columns, bool Backward, class Wgmma, class Body, class Finish>
  struct Product {
    static constexpr int stretches = (Columns + 7) / 8,
                         filters = ((Backward ? Depth : Columns) + 15) / 16 * 16;
    using Writer = Epilogue<Body, 2>;
    Writer writers[stretches];

    LAMINA_INLINE void run(const Chain& chain, void* const* slots, int source, int filter) {
      float sums[stretches][4];
      start_products<(Depth + 15) / 16>([&](int k) {
        Wgmma::add(sums[0], operand<false>(address(source) + k / 4 * box_bytes, k % 4),
                   Backward ? operand<true, 128 * filters>(address(filter), k)
                            : operand<false>(address(filter) + k / 4 * 128 * filters, k % 4),
                   k > 0);
      });
      const auto row = [&](int i) {
        const int own = chain.top + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i % 2 * 8;
        return chain.has(own) ? own : -1;
      };
      UNROLL
      for (int first = 0; first < 2 * stretches; first += 8) {
        typename Writer::Fetched fetched[8];
        UNROLL
        for (int i = first; i < first + 8 && i < 2 * stretches; ++i) {
          fetched[i - first] = Writer::fetch(slots, row(i), column(i / 2));
          if (chain.next_top() >= 0 && row(i) >= 0 && column(i / 2) < Columns)
            Body::prefetch(slots, row(i) - 64 * gridDim.x, column(i / 2));
        }
        if (first == 0) await_products<0>(), pin(sums);
        UNROLL
        for (int i = first; i < first + 8 && i < 2 * stretches; ++i)
          writers[i / 2].template apply<Rows % 64 == 0 && Columns % 8 == 0>(
              slots, row(i), column(i / 2), fetched[i - first], sums[i / 2] + i % 2 * 2);
      }
    }

    LAMINA_INLINE void finish(void* const* slots) {
      if constexpr (Body::accumulations > 0) {
        float* const scratch = reinterpret_cast<float*>(shared);
        __syncthreads();
        UNROLL
        for (int n = 0; n < stretches; ++n)
          writers[n].template post<4, 4, 8 * stretches>(scratch,
                                                        threadIdx.x / 32 * 8 * stretches + column(n));
        __syncthreads();
        Writer::template finish<Finish, 4, 8 * stretches>(slots, scratch, blockIdx.x, 0, threadIdx.x);
      }
    }
  };

  /// Each block leaves a partial sum [`Filters`][`Channels`].
  template <int Filters, int Channels, class Wgmma>
  struct WeightGradient {
    static constexpr int boxes = (Filters + 63) / 64, count = (Channels + 7) / 8 * 4;
    float sums[boxes][count] = {};

    LAMINA_INLINE void run(int input, int upstream) {
      pin(sums);
      start_products<4 * boxes>([&](int i) {
        Wgmma::add(sums[i / 4], operand<true>(address(upstream) + i / 4 * box_bytes, i % 4),
                   operand<true>(address(input), i % 4));
      });
      await_products<0>(), pin(sums);
    }

    LAMINA_INLINE void finish(void* result) const {
      UNROLL
      for (int i = 0; i < boxes * count; ++i) {
        const int filter = i / count * 64 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8,
                  channel = column(i % count / 4) + i % 2;
        store(result, (blockIdx.x * Filters + filter) * Channels + channel,
              Pack<float, 1>{sums[i / count][i % count]}, filter < Filters && channel < Channels);
      }
    }
  };

 private:
  LAMINA_INLINE static unsigned address(int offset) { return __cvta_generic_to_shared(shared) + offset; }
  /// The first of a thread's two columns in the `n`-th eight.
  LAMINA_INLINE static int column(int n) { return 8 * n + threadIdx.x % 4 * 2; }

  /// Two blocks can't hide memory's latency, so this also asks for the next tile's.
  template <class Body>
  LAMINA_INLINE typename Body::Fetched fetch(void* const* slots, int row, int column) const {
    if (next_top() >= 0) Body::prefetch(slots, row - 64 * gridDim.x, column);
    return Body::fetch(slots, row, column);
  }
};

}  // namespace lamina
