#pragma once

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// Any pass of a convolution that has a group for each channel. It is the usual product with every number
/// replaced by a vector of channels.
template <class T>
class DepthwisePass {
 public:
  DepthwisePass(const Contraction& op, std::int64_t threads)
      : layout_(op.layout),
        result_(op.result),
        channels_(layout_.channels),
        chunks_(layout_, result_ == Role::input, divide_up(buffer_elements, channels_), threads),
        items_(std::min(chunks_.size(), result_ == Role::filter ? threads : 4 * threads)) {}

  ContractionKernel kernel() const {
    if (result_ == Role::filter) return {.config = {"depthwise"}, .splits = items_};
    return {
        {"depthwise", {}, whole_row_epilogue(items_, channels_), bytes_of<T>(layout_.taps() * channels_)}};
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundConv<T>(task, addresses, layout_, result_ == Role::input)] {
      if (result_ == Role::filter)
        return parallel_for(items_, [&](std::int64_t item) { sum_over_pixels(bound, item); });
      transpose<T>({bound.packed, channels_}, {bound.other, layout_.taps()}, channels_, layout_.taps());
      parallel_for(items_, [&](std::int64_t item) { sum_over_taps(bound, item); });
    };
  }

 private:
  void sum_over_taps(const BoundConv<T>& bound, std::int64_t item) const {
    const auto program = bound.start_program();
    const Range own = Range::piece(item, items_, chunks_.size());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at];
      T* const sums =
          program ? workspace<T>(chunk.rows.count * channels_) : bound.result + chunk.rows.first * channels_;
      const auto product = [&](std::int64_t origin, Entries pixels, Entries taps) {
        multiply_channels(bound.source + origin, bound.packed, sums, pixels, taps);
      };
      bound.windows.each_kind(chunk, {1, channels_, channels_, channels_}, std::ref(product));
      if (program) run_on<T>(*program, {sums, channels_}, chunk.rows, {0, channels_}, channels_);
    }
    if (program) program->finish(item, 0, channels_);
  }

  void sum_over_pixels(const BoundConv<T>& bound, std::int64_t split) const {
    const std::int64_t size = layout_.taps() * channels_;
    T* const accumulators = workspace<T>(2 * size);
    T* const sums = accumulators + size;
    std::fill_n(accumulators, size, T{});
    const Range own = Range::piece(split, items_, chunks_.size());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at];
      const auto product = [&](std::int64_t origin, Entries pixels, Entries taps) {
        multiply_channels(bound.source + origin, bound.other + chunk.rows.first * channels_, sums, taps,
                          pixels);
        for (const Entry& tap : taps)
          std::transform(sums + tap.row, sums + tap.row + channels_, accumulators + tap.row,
                         accumulators + tap.row, std::plus{});
      };
      bound.windows.each_kind(chunk, {1, channels_, channels_, channels_}, std::ref(product));
    }
    transpose<T>({bound.result + split * size, layout_.taps()}, {accumulators, channels_}, layout_.taps(),
                 channels_);
  }

  /// As `multiply`, channel by channel.
  void multiply_channels(const T* left, const T* right, T* result, Entries rows, Entries terms) const {
    // Enough sums at once to hide the latency of each. The last block repeats its last row.
    constexpr std::size_t together = 5;
    for (std::size_t first = 0; first < rows.size(); first += together) {
      const auto row = [&](std::size_t i) { return rows[std::min(first + i, rows.size() - 1)]; };
      each_vector<T>(channels_, [&](std::int64_t channel) {
        std::array<Vector<T>, together> sums{};
        for (const Entry& term : terms) {
          const auto factor = simd::load(right + term.row + channel);
#pragma GCC unroll 8
          for (std::size_t i = 0; i < together; ++i)
            sums[i] =
                simd::multiply_add(simd::load(left + row(i).source + channel + term.source), factor, sums[i]);
        }
#pragma GCC unroll 8
        for (std::size_t i = 0; i < together; ++i) simd::store(result + row(i).row + channel, sums[i]);
      });
    }
  }

  Im2colLayout layout_;
  Role result_;
  std::int64_t channels_;
  Chunks chunks_;
  std::int64_t items_;
};

}  // namespace lamina::detail::cpu
