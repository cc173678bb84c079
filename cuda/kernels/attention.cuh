#pragma once

// Attention that never stores its scores. A warp keeps 16 positions of one head in registers, and the
// others pass by in shared memory. The backward pass runs once by query and once by key, so no sum is shared.
// Hopper's wgmma holds its sums and its first operand just as mma.sync does, so only the products differ.

#include "cuda/kernels/mma.cuh"
#include "cuda/kernels/wgmma.cuh"

namespace lamina {

/// `Pass` has the sizes, the fields of `detail::Attention`, `packed`, `keeps_log_sum_exp` and `wgmma`, and
/// with that the instructions `AlongWidth` and `AlongSpan`. A block has 64 positions, and a tile `Span`.
/// The grid is (heads that run together, blocks of positions with the sides of the backward pass, further
/// heads). With `shares_own`, wgmma finds the block's positions in shared memory, which saves registers.
template <class Pass, int Span>
class FlashAttention {
 public:
  /// A backward pass has three results, for the query, the key and the value.
  enum Slot {
    query_in,
    key_in,
    value_in,
    mask,
    lengths,
    random_key,
    sample_numbers,
    log_sum_exp,
    upstream,
    row_sums,
    result,
    key_result,
    value_result
  };

  LAMINA_INLINE explicit FlashAttention(void* const* slots) : slots_(slots) {
    grid_dependency_wait();
    if (line_ >= Pass::batch * Pass::heads) asm volatile("exit;");
    if (Pass::has_lengths) keys_ = load<int, 1>(slots[lengths], sample_).get(0);
    if (Pass::dropout == 0) return;
    key_ = load<i64, 1>(slots[random_key], 0).get(0);
    first_draw_ = (load<i64, 1>(slots[sample_numbers], sample_).get(0) * Pass::heads + head_) *
                  Pass::queries * Pass::keys;
  }

  LAMINA_INLINE void forward() const {
    const int top = first_query();
    Own queries;
    Sums output = {};
    float largest[2] = {-infinity(), -infinity()}, total[2] = {};
    each_tile<false>(
        top, [&] { read(queries, query_in, top); },
        [&](int left, unsigned keys, unsigned values) {
          Scores scores;
          multiply(scores, queries, keys);
          await<0>(scores);
          hide<false>(scores, top, left);
          float next[2] = {-infinity(), -infinity()}, shift[2], fade[2];
          each(scores, [&](float score, int half, int) { next[half] = fmaxf(next[half], score); });
          UNROLL
          for (int half = 0; half < 2; ++half) {
            for (int bit = 1; bit < 4; bit *= 2)
              next[half] = fmaxf(next[half], __shfl_xor_sync(~0U, next[half], bit));
            next[half] = fmaxf(next[half] * binary_scale, largest[half]);
            shift[half] = next[half] == -infinity() ? 0 : next[half];
            fade[half] = fn::two_to(largest[half] - shift[half]);
            largest[half] = next[half];
            total[half] *= fade[half];
          }
          each(output, [&](float& sum, int half, int) { sum *= fade[half]; });
          each(scores, [&](float& score, int half, int column) {
            score = fn::two_to(score * binary_scale - shift[half]);
            total[half] += score;
            score *= kept(row(top, half), left + column);
          });
          accumulate(output, scores, values);
          await<0>(output);
        });

    float factor[2];
    UNROLL
    for (int half = 0; half < 2; ++half) {
      for (int bit = 1; bit < 4; bit *= 2) total[half] += __shfl_xor_sync(~0U, total[half], bit);
      factor[half] = total[half] == 0 ? 0 : 1 / total[half];
      const Pack<float, 1> exponent{total[half] == 0 ? infinity() : largest[half] + log2f(total[half])};
      store(slots_[log_sum_exp], row_index(row(top, half)), exponent,
            Pass::keeps_log_sum_exp && lane_ % 4 == 0 && row(top, half) < Pass::queries);
    }
    each(output, [&](float& sum, int half, int) { sum *= factor[half]; });
    write(output, result, top);
  }

  LAMINA_INLINE void backward() const { blockIdx.y % 2 == 0 ? by_key() : by_query(); }

 private:
  static constexpr int width = Pass::width, slices = (width + 15) / 16;
  /// A stage is two tiles, and two floats for each of their rows.
  static constexpr int tile_bytes = (slices + 3) / 4 * Span * 128, stage_bytes = 2 * tile_bytes + 1024;
  /// The positions whose warps must take the same way.
  static constexpr int unit = Pass::wgmma ? 64 : 16;
  /// Exponents are kept in base 2.
  static constexpr float binary_scale = Pass::scale * 1.4426950408889634;
  struct Own {
    unsigned fragments[slices][4], tile;
  };
  using Sums = float[2 * slices][4];
  using Scores = float[Span / 8][4];

  LAMINA_INLINE void by_query() const {
    const int top = first_query();
    if (Pass::queries < Pass::keys && top >= Pass::queries) return;
    Own queries, own_upstream;
    Sums gradient = {};
    float exponent[2], expected[2];
    const auto begin = [&] {
      read(queries, query_in, top);
      read(own_upstream, upstream, top);
      UNROLL
      for (int half = 0; half < 2; ++half) {
        const int query = min(row(top, half), Pass::queries - 1);
        exponent[half] = load<float, 1>(slots_[log_sum_exp], row_index(query)).get(0);
        expected[half] = load<float, 1>(slots_[row_sums], sum_at(query)).get(0);
      }
    };
    each_tile<false>(top, begin, [&](int left, unsigned keys, unsigned values) {
      Scores scores, by_weight;
      multiply(scores, queries, keys);
      multiply(by_weight, own_upstream, values);
      await<1>(scores);
      hide<false>(scores, top, left);
      each(scores,
           [&](float& score, int half, int) { score = fn::two_to(score * binary_scale - exponent[half]); });
      await<0>(by_weight);
      each(scores, by_weight, [&](float& weight, float slope, int half, int column) {
        weight *= slope * kept(row(top, half), left + column) - expected[half];
      });
      accumulate(gradient, scores, keys);
      await<0>(gradient);
    });
    write(gradient, result, top, Pass::scale);
  }

  LAMINA_INLINE void by_key() const {
    const int top = blockIdx.y / 2 * 64;
    if (Pass::keys < Pass::queries && top >= Pass::keys) return;
    Own keys, values;
    Sums key_gradient = {}, value_gradient = {};
    const auto begin = [&] { read(keys, key_in, top), read(values, value_in, top); };
    each_tile<true>(top, begin, [&](int left, unsigned queries, unsigned their_upstream) {
      const auto* side = reinterpret_cast<const float*>(shared + (queries - base_) + 2 * tile_bytes);
      Scores scores, by_weight;
      multiply(scores, keys, queries);
      multiply(by_weight, values, their_upstream);
      await<1>(scores);
      hide<true>(scores, top, left);
      each(scores,
           [&](float& score, int, int column) { score = fn::two_to(score * binary_scale - side[column]); });
      await<0>(by_weight);
      each(scores, by_weight, [&](float& weight, float& slope, int half, int column) {
        const float factor = kept(left + column, row(top, half));
        slope = weight * (slope * factor - side[Span + column]);
        weight *= factor;
      });
      accumulate(value_gradient, scores, their_upstream);
      accumulate(key_gradient, by_weight, queries);
      await<0>(value_gradient), await<0>(key_gradient);
    });
    write(key_gradient, key_result, top, Pass::scale);
    write(value_gradient, value_result, top);
  }

  /// Calls `visit(first position, tile, tile)` with the keys and values that the block's queries see, or
  /// `ByKey` with the queries that see its keys and their upstream. `begin` runs while the first arrive.
  template <bool ByKey>
  LAMINA_INLINE void each_tile(int top, auto begin, auto visit) const {
    const int count = ByKey ? Pass::queries : keys_;
    const int first = Pass::causal && ByKey ? max(0, top - lead()) / Span * Span : 0,
              end = Pass::causal && !ByKey ? min(top + 64 + lead(), count) : count;
    const auto stage = [&](int left) { return base_ + left / Span % 2 * stage_bytes; };
    const auto copy = [&](int left) {
      each_vector<Span, 2 * slices, 128>([&](int line, int vector) {
        const bool inside = left + line < count && 8 * vector < width;
        const unsigned to = stage(left) + place(line, vector);
        constexpr Slot one = ByKey ? query_in : key_in, other = ByKey ? upstream : value_in;
        copy_async<16, true>(to, slots_[one], start(one, left + line) + 8 * vector, inside);
        copy_async<16, true>(to + tile_bytes, slots_[other], start(other, left + line) + 8 * vector, inside);
      });
      if (!ByKey || threadIdx.x >= Span) return;
      const int query = left + threadIdx.x;
      const unsigned to = stage(left) + 2 * tile_bytes + 4 * threadIdx.x;
      copy_async<4>(to, slots_[log_sum_exp], 2 * row_index(query), query < count);
      copy_async<4>(to + 4 * Span, slots_[row_sums], 2 * sum_at(query), query < count);
    };
    if (first < end) copy(first), begin();
    for (int left = first; left < end; left += Span) {
      await_copies<Pass::wgmma>();
      if (left + Span < end) copy(left + Span);
      const int own = unit_top(top);
      const bool is_spare = !ByKey && Pass::queries < 64 && own >= Pass::queries;
      const bool hidden =
          is_spare || (Pass::causal && (ByKey ? left + Span + lead() <= own : own + unit + lead() <= left));
      if (!hidden) visit(left, stage(left), stage(left) + tile_bytes);
    }
  }

  LAMINA_INLINE static int place(int line, int vector) { return swizzled(line, vector, Span); }
  /// `sums` are ready after this, while so many later products may still run.
  template <int Running>
  LAMINA_INLINE static void await(auto& sums) {
    if constexpr (Pass::wgmma) await_products<Running>(), pin(sums);
  }

  /// Starts each own position times each of the tile's.
  LAMINA_INLINE void multiply(Scores& out, const Own& own, unsigned tile) const {
    if constexpr (Pass::wgmma) {
      start_products<slices>([&](int k) {
        const auto theirs = operand<false>(tile + k / 4 * Span * 128, k % 4);
        if constexpr (Pass::shares_own) {
          Pass::AlongWidth::add(out[0], operand<false>(own.tile + k / 4 * 64 * 128, k % 4), theirs, k > 0);
        } else {
          Pass::AlongWidth::add(out[0], own.fragments[k], theirs, k > 0);
        }
      });
    } else {
      each(out, [](float& sum, int, int) { sum = 0; });
      UNROLL
      for (int i = 0; i < Span / 16 * slices; ++i) {
        const int n = i % (Span / 16), k = i / (Span / 16);
        const uint4 b =
            load_matrices<false>(tile + place(16 * n + lane_ / 16 * 8 + lane_ % 8, 2 * k + lane_ / 8 % 2));
        const unsigned* a = own.fragments[k];
        mma(out[2 * n], a[0], a[1], a[2], a[3], b.x, b.y);
        mma(out[2 * n + 1], a[0], a[1], a[2], a[3], b.z, b.w);
      }
    }
  }
  /// Minus infinity where the query doesn't see the key.
  template <bool ByKey>
  LAMINA_INLINE void hide(Scores& out, int top, int left) const {
    const int own = unit_top(top);
    const bool diagonal = Pass::causal && (ByKey ? left + lead() < own + unit : own + lead() < left + Span);
    const bool is_inside = ByKey ? left + Span <= Pass::queries && (!Pass::has_lengths || own + unit <= keys_)
                                 : left + Span <= keys_;
    if (!Pass::masked && !diagonal && is_inside) return;
    constexpr bool is_even =
        !Pass::has_lengths && Pass::queries == Pass::keys && Pass::keys % 64 == 0 && Pass::keys % Span == 0;
    each(out, [&](float& score, int half, int column) {
      const int query = ByKey ? left + column : row(top, half), key = ByKey ? row(top, half) : left + column;
      bool seen =
          (is_even || (query < Pass::queries && key < keys_)) && (!Pass::causal || key <= query + lead());
      if (Pass::masked) seen = load<bool, 1>(slots_[mask], sample_ * Pass::keys + key, seen).get(0);
      if (!seen) score = -infinity();
    });
  }
  /// Starts to add the tile's rows, weighted.
  LAMINA_INLINE void accumulate(Sums& sums, const Scores& weights, unsigned tile) const {
    unsigned a[Span / 16][4];
    UNROLL
    for (int i = 0; i < Span / 4; ++i)
      a[i / 4][i % 4] = pair_of<Half>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
    if constexpr (Pass::wgmma) {
      UNROLL
      for (int i = 0; i < Span / 4; ++i) asm volatile("" : "+r"(a[i / 4][i % 4]));
      pin(sums);
      start_products<Span / 16>(
          [&](int k) { Pass::AlongSpan::add(sums[0], a[k], operand<true, Span * 128>(tile, k)); });
    } else {
      UNROLL
      for (int i = 0; i < Span / 16 * slices; ++i) {
        const int n = i % slices, k = i / slices;
        const uint4 b = load_matrices<true>(tile + place(16 * k + lane_ % 16, 2 * n + lane_ / 16));
        mma(sums[2 * n], a[k][0], a[k][1], a[k][2], a[k][3], b.x, b.y);
        mma(sums[2 * n + 1], a[k][0], a[k][1], a[k][2], a[k][3], b.z, b.w);
      }
    }
  }

  LAMINA_INLINE void read(Own& own, Slot slot, int top) const {
    const int count = is_by_key(slot) ? keys_ : Pass::queries;
    if constexpr (Pass::shares_own) {
      own.tile = base_ + 2 * stage_bytes + (slot > key_in ? 64 / Span * tile_bytes : 0);
      return each_vector<64, 2 * slices, 128>([&](int line, int vector) {
        copy_async<16, true>(own.tile + swizzled(line, vector, 64), slots_[slot],
                             start(slot, top + line) + 8 * vector, top + line < count && 8 * vector < width);
      });
    }
    UNROLL
    for (int i = 0; i < 4 * slices; ++i) {
      const int position = row(top, i % 2), column = i / 2 * 8 + lane_ % 4 * 2;
      own.fragments[i / 4][i % 4] =
          load<Half, 2>(slots_[slot], start(slot, position) + column, position < count && column < width)
              .pairs[0];
    }
  }
  LAMINA_INLINE void write(const Sums& sums, Slot slot, int top, float factor = 1) const {
    UNROLL
    for (int i = 0; i < width / 4; ++i) {
      const float* pair = sums[i / 2] + i % 2 * 2;
      const int position = row(top, i % 2), column = i / 2 * 8 + lane_ % 4 * 2;
      store(slots_[slot], start(slot, position) + column,
            Pack<Half, 2>{pair_of<Half>(pair[0] * factor, pair[1] * factor)}, position < length_of(slot));
    }
  }

  /// Calls `visit(a's element, b's, which of the thread's two rows, column)`.
  template <int Count>
  LAMINA_INLINE void each(float (&a)[Count][4], float (&b)[Count][4], auto visit) const {
    UNROLL
    for (int i = 0; i < 4 * Count; ++i)
      visit(a[i / 4][i % 4], b[i / 4][i % 4], i / 2 % 2, i / 4 * 8 + lane_ % 4 * 2 + i % 2);
  }
  template <int Count>
  LAMINA_INLINE void each(float (&a)[Count][4], auto visit) const {
    each(a, a, [&](float& x, float, int half, int column) { visit(x, half, column); });
  }

  /// Dropout's factor, from the numbers that the same step draws when it runs as ops.
  LAMINA_INLINE float kept(int query, int key) const {
    if (Pass::dropout == 0) return 1;
    return fn::uniform(key_, first_draw_ + i64(query) * Pass::keys + key) >= float(Pass::dropout)
               ? float(1 / (1 - Pass::dropout))
               : 0;
  }
  /// Late queries have the most to do, so they start first.
  LAMINA_INLINE static int first_query() {
    return (gridDim.y - 1 - blockIdx.y) / (Pass::backward ? 2 : 1) * 64;
  }
  LAMINA_INLINE int unit_top(int top) const { return Pass::wgmma ? top : top + 16 * warp_; }
  LAMINA_INLINE int row(int top, int half) const { return top + 16 * warp_ + 8 * half + lane_ / 4; }
  /// How far past its own position a causal query sees.
  LAMINA_INLINE int lead() const { return Pass::from_end ? keys_ - Pass::queries : 0; }
  LAMINA_INLINE static constexpr bool is_by_key(Slot slot) {
    return slot == key_in || slot == value_in || slot > result;
  }
  LAMINA_INLINE static constexpr int length_of(Slot slot) {
    return is_by_key(slot) ? Pass::keys : Pass::queries;
  }
  LAMINA_INLINE int start(Slot slot, int position) const {
    const bool is_part = Pass::packed && (slot <= value_in || (slot >= result && Pass::backward));
    const int part = !is_part ? 0 : slot >= result ? slot - result : slot;
    const int heads = slot == key_in || slot == value_in ? Pass::key_heads : Pass::heads;
    return (((sample_ * length_of(slot) + position) * (is_part ? 3 : 1) + part) * heads +
            head_ / (Pass::heads / heads)) *
           width;
  }
  LAMINA_INLINE int row_index(int query) const { return line_ * Pass::queries + query; }
  LAMINA_INLINE int sum_at(int query) const {
    return (sample_ * Pass::queries + query) * Pass::heads + head_;
  }
  LAMINA_INLINE static float infinity() { return __int_as_float(0x7f800000); }

  void* const* slots_;
  const int lane_ = threadIdx.x % 32, warp_ = threadIdx.x / 32;
  const int line_ = blockIdx.z * gridDim.x + blockIdx.x, sample_ = line_ / Pass::heads,
            head_ = line_ % Pass::heads;
  const unsigned base_ = __cvta_generic_to_shared(shared);
  /// Those that this sample has.
  int keys_ = Pass::keys;
  i64 key_ = 0, first_draw_ = 0;
};

}  // namespace lamina
