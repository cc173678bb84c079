#pragma once

// A whole scan in one kernel. A cluster of blocks takes eight samples through every turn. Each block owns
// some of the samples, and keeps their tensors in its shared memory. It also has a share of the filter in
// registers, so the product is two exchanges: the source goes to all blocks, and the sums to their owners.

#define LAMINA_SHARED_SLOTS
#include "cuda/kernels/mbarrier.cuh"
#include "cuda/kernels/mma.cuh"

namespace lamina {

/// The product is [`Rows`, `Depth`] times [`Depth`, `Columns`]. A warp takes 16 columns, and one of `Parts`
/// of the depth. The filter is the mma's first operand, so that the second holds just the eight samples.
template <int Rows, int Depth, int Columns, bool Backward, int Blocks, int Parts>
class ResidentScan {
 public:
  LAMINA_INLINE explicit ResidentScan(const void* filter) {
    if (threadIdx.x == 0) source_arrived().init(1), sums_arrived().init(1);
    cluster_sync();
    grid_dependency_wait();
    UNROLL
    for (int i = 0; i < 8 * steps; ++i) {
      const int column = first_column() + i % 2, term = first_term() + i / 8 * 32 + i / 2 % 4 * 2;
      const auto bits = [&](int k) -> unsigned {
        return load<Half, 1>(filter, Backward ? k * Columns + column : column * Depth + k).bits;
      };
      weights_[i] = bits(term) | bits(term + 1) << 16;
    }
  }
  LAMINA_INLINE ~ResidentScan() { cluster_sync(); }

  /// The address that a tensor would have, if the block's rows of it lie at `offset` in shared memory.
  LAMINA_INLINE char* staged(int offset, int row_bytes) const { return shared + offset - top_ * row_bytes; }
  /// They are there after `await_copies`.
  LAMINA_INLINE void copy_in(int offset, int row_bytes, const char* tensor) const {
    each_own(row_bytes / 16, [&](int vector) {
      copy_async<16>(base_ + offset + 16 * vector, tensor + top_ * row_bytes, 8 * vector, true);
    });
  }
  LAMINA_INLINE void copy_out(int offset, int row_bytes, char* tensor) const {
    each_own(row_bytes / 16, [&](int vector) {
      store(tensor + top_ * row_bytes, 4 * vector, load<i32, 4>(shared + offset, 4 * vector));
    });
  }

  template <class Body>
  LAMINA_INLINE void map(void* const* slots) const {
    constexpr int each = Body::columns / Rows;
    Nothing nothing;
    each_own(each, [&](int at) {
      Body::apply(slots, 0, top_ * each + at, Body::fetch(slots, 0, top_ * each + at), nothing, nothing);
    });
  }

  /// Slot 0 is the source.
  template <class Body>
  LAMINA_INLINE void multiply(void* const* slots, int turn) const {
    if (threadIdx.x == 0) source_arrived().expect(16 * Depth), sums_arrived().expect(sums_bytes);
    each_vector<Blocks, own * Depth / 8, threads>([&](int block, int vector) {
      const int row = vector / (Depth / 8);
      const auto [terms] = load<Half, 8>(slots[0], top_ * Depth + 8 * vector, top_ + row < Rows);
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2,%3,%4,%5}, [%1];" ::
              "r"(place_in(block, source_at + (top_ % 8 + row) * pitch + vector % (Depth / 8) * 16)),
          "r"(place_in(block, 0)), "r"(terms[0]), "r"(terms[1]), "r"(terms[2]), "r"(terms[3])
          : "memory");
    });
    source_arrived().await(turn);

    float sums[4][4] = {};
    UNROLL
    for (int step = 0; step < steps; ++step) {
      const auto b = load<Half, 8>(shared + source_at + lane_ / 4 * pitch, first_term() + 32 * step);
      UNROLL
      for (int i = 0; i < 2; ++i) {
        const unsigned* a = weights_ + 8 * step + 4 * i;
        mma(sums[step % 2 * 2 + i], a[0], a[1], a[2], a[3], b.pairs[2 * i], b.pairs[2 * i + 1]);
      }
    }
    const auto total = [&](int i) { return (sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i]); };
    UNROLL
    for (int i = 0; i < 2; ++i) {
      const int row = lane_ % 4 * 2 + i, place = (warp_ % Parts * own + row % own) * Columns + first_column();
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2,%3}, [%1];" ::"r"(
              place_in(row / own, sums_at + 4 * place)),
          "r"(place_in(row / own, 8)), "f"(total(i)), "f"(total(2 + i))
          : "memory");
    }
    sums_arrived().await(turn);

    each_own(Columns / Body::lanes, [&](int pack) {
      const int at = pack * Body::lanes, row = top_ + at / Columns, column = at % Columns;
      float totals[Body::lanes] = {};
      UNROLL
      for (int part = 0; part < Parts; ++part) {
        const auto terms = load<float, Body::lanes>(shared + sums_at, part * own * Columns + at);
        UNROLL
        for (int l = 0; l < Body::lanes; ++l) totals[l] += terms.get(l);
      }
      const struct {
        const float* v0;
      } given{totals};
      Nothing nothing;
      Body::apply(slots, row, column, Body::fetch(slots, row, column), given, nothing);
    });
  }

 private:
  /// A block's samples and columns, and the steps of 32 terms that a warp takes.
  static constexpr int own = 8 / Blocks, width = Columns / Blocks, steps = Depth / 32 / Parts,
                       threads = 2 * width * Parts;
  /// Shared memory starts with the two barriers, the sums and the source, whose padding avoids bank
  /// conflicts.
  static constexpr int sums_at = 16, sums_bytes = 4 * Parts * own * Columns, source_at = sums_at + sums_bytes,
                       pitch = (2 * Depth + 127) / 128 * 128 + 64;

  LAMINA_INLINE Mbarrier source_arrived() const { return {base_}; }
  LAMINA_INLINE Mbarrier sums_arrived() const { return {base_ + 8}; }
  LAMINA_INLINE unsigned place_in(int block, int offset) const { return in_block(base_, block) + offset; }

  /// Spreads `each` positions of each of the block's samples over its threads.
  LAMINA_INLINE void each_own(int each, auto visit) const {
#pragma unroll 4
    for (int first = 0; first < own * each; first += threads) {
      const int at = first + threadIdx.x;
      if (at < own * each && (Rows % 8 == 0 || at < (Rows - top_) * each)) visit(at);
    }
  }
  /// A thread has two neighbouring columns, and 8 terms in a row of each step.
  LAMINA_INLINE int first_column() const {
    return blockIdx.x % Blocks * width + 16 * (warp_ / Parts) + lane_ / 4 * 2;
  }
  LAMINA_INLINE int first_term() const { return warp_ % Parts * steps * 32 + lane_ % 4 * 8; }

  const unsigned base_ = __cvta_generic_to_shared(shared);
  const int lane_ = threadIdx.x % 32, warp_ = threadIdx.x / 32, top_ = blockIdx.x * own;
  unsigned weights_[8 * steps];
};

}  // namespace lamina
