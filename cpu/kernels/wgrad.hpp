#pragma once

#include <numeric>

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// The weight gradient is the same product with pixels and terms exchanged. A thread sums a block of
/// channels by filters over its split of the pixels.
template <class T>
class Wgrad {
 public:
  Wgrad(const Contraction& op, std::int64_t threads)
      : layout_(op.layout),
        owners_(filter_owners(layout_, threads, layout_.filters)),
        pitch_(Panels<T>::pitch_for(divide_up(layout_.group_filters(), owners_))),
        bands_(std::min(round_up(divide_up(layout_.group_filters(), most_filters()), owners_),
                        divide_up(layout_.group_filters(), pitch_))),
        blocks_(
            divide_up(layout_.columns() * band_width(), 192 * std::max<std::int64_t>(64, most_filters()))),
        splits_(owners_ > 1 || items() >= 4 * threads
                    ? 1
                    : std::clamp<std::int64_t>(layout_.rows() / 512, 1, threads)),
        chunks_(layout_, false,
                std::min(
                    {std::int64_t{2048}, buffer_elements / band_width(), divide_up(layout_.rows(), splits_)}),
                splits_) {
    blocks_ =
        std::min<std::int64_t>(round_up(blocks_, threads / std::gcd(threads, items() / blocks_ * splits_)),
                               divide_up(layout_.group_channels(), 8));
  }

  ContractionKernel kernel() const {
    const bool fuses = splits_ * layout_.taps() == 1 && layout_.group_channels() >= 64;
    return {.config = {"conv", {}, fuses ? std::optional(Epilogue{}) : std::nullopt}, .splits = splits_};
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundConv<T>(task, addresses, layout_, false)] {
      parallel_for(items() * splits_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  /// A short sum leaves little time to fetch the weights that its block will update, so that block is small.
  std::int64_t most_filters() const { return std::clamp<std::int64_t>(layout_.rows() / 4, 32, 128); }
  std::int64_t band_width() const { return round_up(divide_up(layout_.group_filters(), bands_), pitch_); }
  std::int64_t items() const { return layout_.groups * bands_ * blocks_; }

  void run(const BoundConv<T>& bound, std::int64_t item) const {
    const std::int64_t split = item / items();
    const std::int64_t group = item % items() / (bands_ * blocks_);
    const Range band = Range::piece(item / blocks_ % bands_, bands_, layout_.group_filters(), pitch_);
    const Range channels = Range::piece(item % blocks_, blocks_, layout_.group_channels(), 8);
    const std::int64_t first_filter = group * layout_.group_filters() + band.first;
    // Pixels whole kilobytes apart would evict each other from the caches, so they are brought together.
    const bool staged = layout_.pointwise() && layout_.channels % 256 == 0;
    const std::int64_t source_pitch = staged ? staging_pitch(channels.count) : layout_.channels;

    Matrix<T> sums{nullptr, round_up(band.count, lanes<T>)};
    const std::int64_t size = layout_.taps() * channels.count * sums.pitch;
    const std::int64_t chunk_size =
        chunks_.most_rows() * (round_up(band.count, pitch_) + (staged ? source_pitch : 0));
    sums.data = workspace<T>(size + std::max(chunk_size, pitch_ * channels.count));
    std::fill_n(sums.data, size, T{});
    const Range own = Range::piece(split, splits_, chunks_.size());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at];
      const Panels<T> upstream{sums.data + size, chunk.rows.count, band.count, pitch_};
      upstream.fill({0, upstream.rows},
                    Matrix<const T>{bound.other, layout_.filters}.from(chunk.rows.first, first_filter));
      const T* source = bound.source + group * layout_.group_channels() + channels.first;
      if (staged) {
        const Matrix<T> stage{upstream.data + upstream.size(), source_pitch};
        copy(stage, Matrix<const T>{source, layout_.channels}.from(chunk.rows.first, 0), chunk.rows.count,
             channels.count, true);
        source = stage.from(-chunk.rows.first, 0).data;
      }
      Prefetcher prefetcher;
      if (at + 1 < own.end()) {
        const Range next = chunks_[at + 1].rows;
        prefetcher.add(bound.other, sizeof(T), layout_.filters, next, {first_filter, band.count});
        prefetcher.add(bound.source, sizeof(T), layout_.channels,
                       source_of(next, layout_.rows(), layout_.input_pixels()),
                       {group * layout_.group_channels() + channels.first, channels.count});
      } else {
        bound.prefetch(prefetcher, layout_.columns(), {first_filter, band.count}, channels);
      }
      const auto product = [&](std::int64_t origin, Entries pixels, Entries terms) {
        multiply(source + origin, upstream, sums.data, terms, pixels, true, prefetcher);
      };
      bound.windows.each_kind(chunk, {channels.count, source_pitch, pitch_, sums.pitch}, std::ref(product));
    }

    hand_on(bound, sums, {split * layout_.filters + first_filter, band.count}, channels);
  }

  /// Stores the sums, or runs the program on them, a panel of filters at a time.
  void hand_on(const BoundConv<T>& bound, Matrix<T> sums, Range filters, Range channels) const {
    const auto program = bound.start_program();
    for (std::int64_t done = 0; done < filters.count; done += pitch_) {
      const Range own{filters.first + done, std::min(pitch_, filters.count - done)};
      const Matrix<T> rows =
          program ? Matrix<T>{sums.from(layout_.taps() * channels.count, 0).data, channels.count}
                  : Matrix<T>{bound.result, layout_.columns()}.from(own.first, channels.first);
      for (std::int64_t tap = 0; tap < layout_.taps(); ++tap)
        transpose(rows.from(0, tap * layout_.group_channels()), sums.from(tap * channels.count, done),
                  channels.count, own.count);
      if (program) run_on(*program, rows, own, channels, layout_.columns());
    }
  }

  Im2colLayout layout_;
  std::int64_t owners_;
  std::int64_t pitch_;
  /// Pieces of one group's filters, of its channels, and of the pixels.
  std::int64_t bands_;
  std::int64_t blocks_;
  std::int64_t splits_;
  Chunks chunks_;
};

}  // namespace lamina::detail::cpu
