#pragma once

#include <numeric>

#include "cpu/kernels/winograd_transforms.hpp"

namespace lamina::detail::cpu {

/// A thread sums a block of channels by filters at each point, over its split of the patches, and takes only
/// the totals back to taps.
template <class T>
class WinogradWgrad {
 public:
  WinogradWgrad(const Contraction& op, std::int64_t threads)
      : layout_(op.layout),
        bands_(divide_up(layout_.filters, widest_block)),
        blocks_(divide_up(layout_.channels, widest_block)),
        splits_(bands_ * blocks_ >= 4 * threads ? 1 : threads / std::gcd(threads, bands_ * blocks_)),
        chunks_(patches_of(layout_, false), false, chunk_patches, splits_),
        sources_(chunks_.most_rows(), widest(layout_.channels, blocks_)),
        upstream_(chunks_.most_rows(), widest(layout_.filters, bands_)),
        sums_(widest(layout_.channels, blocks_), widest(layout_.filters, bands_)),
        channels_(evenly_spaced(widest(layout_.channels, blocks_), {1, sums_.pitch})),
        patches_(evenly_spaced(chunks_.most_rows(), {sources_.pitch, upstream_.pitch})) {}

  ContractionKernel kernel() const { return {.config = {"winograd"}, .splits = splits_}; }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundConv<T>(task, addresses, layout_, false)] {
      parallel_for(splits_ * bands_ * blocks_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  /// Each block repeats the transforms, but its sums should stay near the core.
  static constexpr std::int64_t widest_block = 128;
  /// Pieces of channels are multiples of this, but for the last.
  static constexpr std::int64_t unit = 16;
  static std::int64_t widest(std::int64_t total, std::int64_t pieces) {
    return divide_up(divide_up(total, unit), pieces) * unit;
  }

  void run(const BoundConv<T>& bound, std::int64_t item) const {
    const std::int64_t split = item / (bands_ * blocks_);
    const Range filters = Range::piece(item / blocks_ % bands_, bands_, layout_.filters, unit);
    const Range channels = Range::piece(item % blocks_, blocks_, layout_.channels, unit);
    const ConvAxis& down = layout_.height;
    const ConvAxis& along = layout_.width;
    const Images<T> input{{bound.source + channels.first, layout_.channels},
                          channels.count,
                          down.in,
                          along.in,
                          -down.padding,
                          -along.padding};
    const Images<T> output{
        {bound.other + filters.first, layout_.filters}, filters.count, down.out, along.out};
    PointMatrices<T> sums = sums_;
    PointMatrices<T> sources = sources_;
    PointMatrices<T> upstream = upstream_;
    sums.data = workspace<T>(sums.size() + sources.size() + upstream.size());
    sources.data = sums.data + sums.size();
    upstream.data = sources.data + sources.size();
    std::fill_n(sums.data, sums.size(), T{});

    const Range own = Range::piece(split, splits_, chunks_.size());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at];
      to_points<4>(sources, input, chunk, source_to_points);
      to_points<2>(upstream, output, chunk, result_to_points);
      Prefetcher prefetcher;
      if (at + 1 < own.end()) {
        const Chunks::Chunk next = chunks_[at + 1];
        prefetcher.add(bound.source, sizeof(T), layout_.channels, pixels_near(next, down.in, along.in, 1),
                       channels);
        prefetcher.add(bound.other, sizeof(T), layout_.filters, pixels_near(next, down.out, along.out),
                       filters);
      }
      for (int point = 0; point < points; ++point) {
        const PanelsInPlace<T> right{
            {upstream[point], chunk.rows.count, filters.count, Panels<T>::pitch_for(filters.count)}};
        multiply(sources[point], right, sums[point], Entries(channels_).first(channels.count),
                 Entries(patches_).first(chunk.rows.count), true, prefetcher);
      }
    }
    store(Matrix<T>{bound.result, layout_.columns()}.from(split * layout_.filters + filters.first,
                                                          channels.first),
          sums, filters.count, channels.count);
  }

  /// The taps take the place of the first points, and are then transposed to have a row for each filter.
  [[gnu::flatten]] void store(Matrix<T> result, const PointMatrices<T> sums, std::int64_t filters,
                              std::int64_t channels) const {
    for (std::int64_t at = 0; at < channels * sums.pitch; at += lanes<T>) {
      transform_square<4>(
          points_to_filter, [&](int point) { return simd::load(sums[point] + at); },
          [&](int tap, Vector<T> value) { simd::store(sums[tap] + at, value); });
    }
    for (int tap = 0; tap < layout_.taps(); ++tap)
      transpose(result.from(0, std::int64_t{tap} * layout_.channels), {sums[tap], sums.pitch}, channels,
                filters);
  }

  Im2colLayout layout_;
  /// Pieces of the filters, of the channels, and of the patches.
  std::int64_t bands_;
  std::int64_t blocks_;
  std::int64_t splits_;
  Chunks chunks_;
  PointMatrices<T> sources_;
  PointMatrices<T> upstream_;
  PointMatrices<T> sums_;
  std::vector<Entry> channels_;
  std::vector<Entry> patches_;
};

}  // namespace lamina::detail::cpu
