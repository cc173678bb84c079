#pragma once

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// The forward pass and the data gradient as an implicit GEMM: each target pixel sums its terms. The filter
/// is packed once. Then a chunk of pixels at a time is multiplied by a band of its columns.
template <class T>
class Conv {
 public:
  Conv(const Contraction& op, std::int64_t threads)
      : layout_(op.layout),
        backward_(op.result == Role::input),
        from_(backward_ ? layout_.group_filters() : layout_.group_channels()),
        to_(backward_ ? layout_.group_channels() : layout_.group_filters()),
        threads_(threads),
        bands_(round_up(divide_up(to_, widest_band), filter_owners(layout_, threads, to_))),
        filter_{nullptr, layout_.taps() * from_, to_, Panels<T>::pitch_for(divide_up(to_, bands_))},
        chunks_(layout_, backward_, chunk_rows(), divide_up(threads_, layout_.groups * bands_)) {
    bands_ =
        std::min(filter_.count(), std::max(bands_, divide_up(threads_, chunks_.size() * layout_.groups)));
    items_ = std::min(blocks(), 4 * threads_);
  }

  ContractionKernel kernel() const {
    return {{"conv",
             {},
             layout_.groups == 1 ? banded_epilogue(items_, to_, bands_) : std::nullopt,
             bytes_of<T>(layout_.groups * filter_.size())}};
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundConv<T>(task, addresses, layout_, backward_)] {
      const std::int64_t panels = layout_.groups * filter_.count();
      const std::int64_t packers = packers_for(panels, filter_.rows, threads_);
      parallel_for(packers, [&](std::int64_t item) { pack(bound, Range::piece(item, packers, panels)); });
      parallel_for(items_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  std::int64_t blocks() const { return layout_.groups * bands_ * chunks_.size(); }
  std::int64_t source_pixels() const { return backward_ ? layout_.rows() : layout_.input_pixels(); }
  std::int64_t target_pixels() const { return backward_ ? layout_.input_pixels() : layout_.rows(); }
  std::int64_t chunk_rows() const {
    return rows_in_chunk(filter_, bands_, 128,
                         divide_up(target_pixels() * layout_.groups * bands_, threads_));
  }

  Panels<T> packed(const Bound<T>& bound, std::int64_t group) const {
    return {bound.packed + group * filter_.size(), filter_.rows, to_, filter_.pitch};
  }

  /// `panels` counts through all groups.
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

  /// A band's weights serve all the chunks in turn.
  void run(const BoundConv<T>& bound, std::int64_t item) const {
    const auto program = bound.start_program();
    const std::int64_t source_pitch = from_ * layout_.groups;
    const Range own = Range::piece(item, items_, blocks());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const std::int64_t number = at % chunks_.size();
      const std::int64_t group = at / chunks_.size() / bands_;
      const Chunks::Chunk chunk = chunks_[number];
      const Range band = Range::piece(at / chunks_.size() % bands_, bands_, to_, filter_.pitch);
      const std::int64_t pitch = round_up(band.count, lanes<T>);
      const Matrix<T> sums{workspace<T>(2 * chunk.rows.count * pitch), pitch};

      Prefetcher prefetcher;
      bound.prefetch(prefetcher, to_, chunk.rows, band);
      if (number + 1 < chunks_.size()) {
        prefetcher.add(bound.source, sizeof(T), source_pitch,
                       source_of(chunks_[number + 1].rows, target_pixels(), source_pixels()),
                       {group * from_, from_});
      }
      const auto product = [&](std::int64_t origin, Entries pixels, Entries terms) {
        multiply(bound.source + group * from_ + origin, packed(bound, group).part(band), sums.data, pixels,
                 terms, false, prefetcher);
      };
      bound.windows.each_kind(chunk, {from_, source_pitch, pitch, filter_.pitch}, std::ref(product));
      bound.hand_on(program, sums, sums.from(chunk.rows.count, 0).data, chunk.rows,
                    {group * to_ + band.first, band.count}, to_ * layout_.groups);
    }
    if (program) program->finish(item, 0, to_);
  }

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
