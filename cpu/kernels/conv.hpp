#pragma once

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// The forward pass and the data gradient: each target pixel sums its terms. The filter is packed once, and
/// then a chunk of pixels at a time is multiplied and handed to the task's program, or stored.
/// A wide matrix's weight gradient is a data gradient too, whose source is the upstream gradient's transpose.
template <class T>
class Conv {
 public:
  /// Not where the pixels are so many that threads had better divide them.
  static bool suits(const Contraction& op) {
    const Im2colLayout& layout = op.layout;
    return op.result != Role::filter || (layout.pointwise() && layout.groups == 1 && layout.channels >= 64 &&
                                         layout.filters >= 32 && layout.rows() <= 2048);
  }

  Conv(const Contraction& op, std::int64_t threads)
      : transposed_(op.result == Role::filter),
        layout_(transposed_ ? turn(op.layout) : op.layout),
        backward_(op.result != Role::output),
        from_(backward_ ? layout_.group_filters() : layout_.group_channels()),
        to_(backward_ ? layout_.group_channels() : layout_.group_filters()),
        threads_(threads),
        bands_(round_up(divide_up(to_, widest_band), transposed_ ? 1 : filter_owners(layout_, threads, to_))),
        filter_{nullptr, layout_.taps() * from_, to_, Panels<T>::pitch_for(divide_up(to_, bands_))},
        chunks_(layout_, backward_, chunk_rows(), divide_up(threads_, layout_.groups * bands_)) {
    bands_ =
        std::min(filter_.count(), std::max(bands_, divide_up(threads_, chunks_.size() * layout_.groups)));
    items_ = std::min(chunks_.size() * layout_.groups * bands_, 4 * threads_);
  }

  void describe(Engine& engine, bool may_fuse) const {
    engine.fuses = may_fuse && layout_.groups == 1 && (bands_ == 1 || to_ >= 64 * bands_) && !is_thin();
    engine.sum_parts = engine.fuses && !transposed_ && bands_ == 1 && to_ <= tile_capacity ? items_ : 0;
    engine.workspace_bytes = packs_first() ? layout_.groups * filter_.size() * sizeof(T) : 0;
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = Bound<T>(task, addresses, layout_, backward_)] {
      if (is_thin()) return parallel_for(threads_, [&](std::int64_t item) { dot_products(bound, item); });
      const std::int64_t panels = layout_.groups * filter_.count();
      const std::int64_t packers =
          std::clamp<std::int64_t>(panels * filter_.rows / 256, 1, std::min(panels, threads_));
      if (packs_first())
        parallel_for(packers, [&](std::int64_t item) { pack(bound, Range::piece(item, packers, panels)); });
      parallel_for(items_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  /// A chunk's sums for this many channels stay in the cache.
  static constexpr std::int64_t widest_band = 1024;

  static Im2colLayout turn(const Im2colLayout& layout) {
    return {.batch = layout.filters, .channels = layout.channels, .filters = static_cast<int>(layout.rows())};
  }

  std::int64_t chunk_rows() const {
    const std::int64_t rows = backward_ ? layout_.input_pixels() : layout_.rows();
    // A short sum leaves little time to fetch the weights that its chunk will update, so that chunk is small.
    const std::int64_t least = transposed_ ? std::clamp<std::int64_t>(from_ / 2, 24, 128) : 128;
    const std::int64_t fitting =
        std::clamp<std::int64_t>(buffer_elements * bands_ / (filter_.count() * filter_.pitch), least, 2048);
    return std::min(fitting, std::max<std::int64_t>(48, divide_up(rows * layout_.groups * bands_, threads_)));
  }

  bool uses_filter_once() const { return layout_.pointwise() && layout_.groups == 1 && chunks_.size() == 1; }
  /// A weight gradient's filter is the layer's input. Every thread has read that in the forward pass, while a
  /// packed copy would have to cross between their caches.
  bool reads_in_place() const {
    return transposed_ && to_ % lanes<T> == 0 && from_ * to_ * sizeof(T) <= 512 << 10;
  }
  bool packs_first() const { return !uses_filter_once() && !reads_in_place(); }

  /// So few rows that packing the filter would take longer than using it.
  bool is_thin() const {
    return !backward_ && layout_.pointwise() && layout_.groups == 1 && layout_.rows() <= 3;
  }
  void dot_products(const Bound<T>& bound, std::int64_t item) const {
    using Column = Eigen::Matrix<T, Eigen::Dynamic, 1>;
    const Range own = Range::piece(item, threads_, to_, 8);
    const Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>> weights(
        bound.other + own.first * from_, own.count, from_);
    for (std::int64_t row = 0; row < layout_.rows(); ++row) {
      Eigen::Map<Column>(bound.result + row * to_ + own.first, own.count).noalias() =
          weights * Eigen::Map<const Column>(bound.source + row * from_, from_);
    }
  }

  Panels<T> packed(const Bound<T>& bound, std::int64_t group) const {
    return {bound.packed + group * filter_.size(), filter_.rows, to_, filter_.pitch};
  }

  void pack(const Bound<T>& bound, Range panels) const {
    for (std::int64_t at = panels.first; at < panels.end();) {
      const std::int64_t group = at / filter_.count();
      const std::int64_t first = at % filter_.count() * filter_.pitch;
      const Panels<T> own =
          packed(bound, group).part({first, std::min((panels.end() - at) * filter_.pitch, to_ - first)});
      pack_filter(own, first, bound.other + group * filter_.rows * to_, layout_, backward_);
      at += own.count();
    }
  }

  /// The product fetches a plain matrix's long rows itself, just ahead of their use.
  bool fetches_by_blocks() const { return layout_.pointwise() && !transposed_ && from_ >= 64; }

  /// What the program needs for a chunk, and the source of the next one.
  Prefetcher prefetch(const Bound<T>& bound, std::int64_t chunk, std::int64_t group, Range band) const {
    Prefetcher prefetcher;
    bound.prefetch(prefetcher, to_, chunks_[chunk].rows, band);
    if (chunk + 1 == chunks_.size() || transposed_ || fetches_by_blocks()) return prefetcher;
    const Range next = chunks_[chunk + 1].rows;
    const Range pixels = backward_ ? source_of(next, layout_.input_pixels(), layout_.rows())
                                   : source_of(next, layout_.rows(), layout_.input_pixels());
    prefetcher.add(bound.source, sizeof(T), from_ * layout_.groups, pixels, {group * from_, from_});
    return prefetcher;
  }

  void run(const Bound<T>& bound, std::int64_t item) const {
    std::optional<LoopKernel::Runner> program;
    if (bound.program) program.emplace(*bound.program);
    const Range own = Range::piece(item, items_, chunks_.size() * layout_.groups * bands_);
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      // A turned chunk is transposed once for all its bands. Otherwise a band's weights serve all the chunks.
      const std::int64_t number = transposed_ ? at / bands_ : at % chunks_.size();
      const Chunks::Chunk chunk = chunks_[number];
      const std::int64_t group = at / chunks_.size() / bands_;
      const Range band =
          Range::piece((transposed_ ? at : at / chunks_.size()) % bands_, bands_, to_, filter_.pitch);
      const std::int64_t sums_pitch = round_up(band.count, lanes<T>);
      const std::int64_t size = chunk.rows.count * sums_pitch;
      const std::int64_t source_pitch = transposed_ ? staging_pitch(from_) : from_ * layout_.groups;
      const std::int64_t staged = transposed_ ? chunk.rows.count * source_pitch : 0;
      const Matrix<T> stage{workspace<T>(staged + 2 * size + PassingPanels<T>::room(filter_.pitch)),
                            source_pitch};
      const Matrix<T> sums{stage.data + staged, sums_pitch};
      if (transposed_ && (at == own.first || band.first == 0))
        transpose(stage, {bound.source + chunk.rows.first, layout_.batch}, from_, chunk.rows.count);
      const T* const source =
          transposed_ ? stage.from(-chunk.rows.first, 0).data : bound.source + group * from_;
      Prefetcher prefetcher = prefetch(bound, number, group, band);
      const auto product = [&](std::int64_t origin, Entries pixels, Entries terms) {
        const auto by = [&](const auto& filter) {
          multiply(source + origin, filter, sums.data, pixels, terms, false, prefetcher,
                   fetches_by_blocks() ? source_pitch : 0);
        };
        if (packs_first()) return by(packed(bound, group).part(band));
        if (reads_in_place())
          return by(PanelsInPlace<T>{{bound.other + band.first, from_, band.count, filter_.pitch}});
        const Matrix<const T> weights{bound.other, layout_.channels};
        by(PassingPanels<T>{{sums.data + 2 * size, from_, band.count, filter_.pitch},
                            backward_ ? weights.from(0, band.first) : weights.from(band.first, 0),
                            !backward_});
      };
      bound.windows.each_kind(chunk,
                              {from_, source_pitch, sums.pitch, reads_in_place() ? to_ : filter_.pitch},
                              std::ref(product));

      const Matrix<T> rows = program
                                 ? Matrix<T>{sums.data + (sums.pitch == band.count ? 0 : size), band.count}
                                 : Matrix<T>{bound.result, to_ * layout_.groups}.from(
                                       chunk.rows.first, group * to_ + band.first);
      if (rows.data != sums.data) copy(rows, sums, chunk.rows.count, band.count, band.count == rows.pitch);
      if (program) run_on(*program, rows, chunk.rows, band, to_);
    }
    if (program) program->finish(item, 0, to_);
  }

  /// For a weight gradient, whose filters take the place of the pixels, and the other way round.
  bool transposed_;
  Im2colLayout layout_;
  bool backward_;
  /// One group's channels in the source and in the target.
  std::int64_t from_;
  std::int64_t to_;
  std::int64_t threads_;
  /// Pieces of the target's channels.
  std::int64_t bands_;
  Panels<T> filter_;
  Chunks chunks_;
  std::int64_t items_ = 1;
};

}  // namespace lamina::detail::cpu
