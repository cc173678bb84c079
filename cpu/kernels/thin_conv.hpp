#pragma once

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// The forward pass or the data gradient, for a target with too few channels to fill a vector. The taps along
/// a line count as channels in the product, and each target pixel then adds up the partial sums that its taps
/// were given.
template <class T>
class ThinConv {
 public:
  /// Where it takes at most two thirds of the vectors, and a line fits in a chunk.
  static bool suits(const Contraction& op) {
    const Im2colLayout& layout = op.layout;
    const bool backward = op.result == Role::input;
    const std::int64_t channels = backward ? layout.channels : layout.filters;
    const std::int64_t taps = layout.width.kernel;
    const std::int64_t vectors =
        (backward ? layout.width.out : layout.width.in) * divide_up(taps * channels, lanes<T>);
    return op.result != Role::filter && layout.groups == 1 && channels <= lanes<T> &&
           3 * vectors <= 2 * taps * layout.width.out && vectors * lanes<T> <= 4 * buffer_elements;
  }

  ThinConv(const Contraction& op, std::int64_t threads)
      : backward_(op.result == Role::input),
        line_(op.layout.width),
        from_(backward_ ? op.layout.filters : op.layout.channels),
        to_(backward_ ? op.layout.channels : op.layout.filters),
        layout_(without_taps_along_a_line(op.layout)),
        pitch_(round_up(line_.kernel * to_, lanes<T>)),
        filter_{nullptr, layout_.taps() * from_, line_.kernel * to_, Panels<T>::pitch_for(pitch_)},
        chunks_(layout_, backward_, std::max<std::int64_t>(layout_.width.in, 2 * buffer_elements / pitch_),
                threads),
        items_(std::min(chunks_.size(), 4 * threads)) {}

  ContractionKernel kernel() const {
    return {{"thin conv", {}, whole_row_epilogue(items_, to_), bytes_of<T>(filter_.size())}};
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundConv<T>(task, addresses, layout_, backward_), offsets = offsets_in_a_line()] {
      const Panels<T> filter{bound.packed, filter_.rows, filter_.columns, filter_.pitch};
      pack(filter, bound.other);
      parallel_for(items_, [&](std::int64_t item) { run(bound, filter, offsets, item); });
    };
  }

 private:
  /// Where each target pixel's partial sums lie among the sums of a line.
  using Offsets = std::vector<std::vector<std::int64_t>>;

  Im2colLayout without_taps_along_a_line(Im2colLayout layout) const {
    const int sources = backward_ ? line_.out : line_.in;
    layout.width = {.in = sources, .out = sources};
    return layout;
  }

  Offsets offsets_in_a_line() const {
    Offsets offsets(backward_ ? line_.in : line_.out);
    for (int pixel = 0; pixel < std::ssize(offsets); ++pixel) {
      for (int tap = 0; tap < line_.kernel; ++tap) {
        const int source = backward_ ? line_.output_at(pixel, tap) : line_.input_at(pixel, tap);
        if (source >= 0) offsets[pixel].push_back(source * pitch_ + tap * to_);
      }
    }
    return offsets;
  }

  void pack(const Panels<T>& panels, const T* filter) const {
    const std::int64_t channels = layout_.channels;
    const std::int64_t filter_size = layout_.columns() * line_.kernel;
    for (std::int64_t column = 0; column < panels.columns; ++column) {
      const Matrix<T> to = panels[column / panels.pitch].from(0, column % panels.pitch);
      const T* from = filter + column / to_ * channels + column % to_ * (backward_ ? 1 : filter_size);
      for (std::int64_t line = 0; line < layout_.taps(); ++line, from += line_.kernel * channels) {
        for (std::int64_t i = 0; i < from_; ++i)
          *to.from(line * from_ + i, 0).data = from[backward_ ? i * filter_size : i];
      }
    }
  }

  void run(const BoundConv<T>& bound, const Panels<T>& filter, const Offsets& offsets,
           std::int64_t item) const {
    const auto program = bound.start_program();
    const std::int64_t sources = layout_.width.in;
    const std::int64_t targets = std::ssize(offsets);
    const Range own = Range::piece(item, items_, chunks_.size());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at];
      const std::int64_t lines = chunk.rows.count / sources;
      const Range pixels{chunk.rows.first / sources * targets, lines * targets};
      // Each pixel is read and written as a whole vector, so both buffers have one to spare.
      const std::int64_t size = chunk.rows.count * pitch_ + lanes<T>;
      T* const sums = workspace<T>(size + pixels.count * to_ + lanes<T>);
      T* const values = sums + size;
      Prefetcher prefetcher;
      bound.prefetch(prefetcher, to_, pixels, {0, to_});
      const auto product = [&](std::int64_t origin, Entries rows, Entries terms) {
        multiply(bound.source + origin, filter, sums, rows, terms, false, prefetcher);
      };
      bound.windows.each_kind(chunk, {from_, from_, pitch_, filter.pitch}, std::ref(product));
      for (std::int64_t line = 0; line < lines; ++line)
        add_up(values + line * targets * to_, sums + line * sources * pitch_, offsets);
      program ? run_on<T>(*program, {values, to_}, pixels, {0, to_}, to_)
              : void(std::copy_n(values, pixels.count * to_, bound.result + pixels.first * to_));
    }
    if (program) program->finish(item, 0, to_);
  }

  void add_up(T* pixel, const T* sums, const Offsets& offsets) const {
    for (const std::vector<std::int64_t>& own : offsets) {
      Vector<T> total{};
      for (const std::int64_t offset : own) total += simd::load(sums + offset);
      simd::store(std::exchange(pixel, pixel + to_), total);
    }
  }

  bool backward_;
  ConvAxis line_;
  /// Channels in the source and in the target.
  std::int64_t from_;
  std::int64_t to_;
  Im2colLayout layout_;
  /// Of the sums.
  std::int64_t pitch_;
  Panels<T> filter_;
  Chunks chunks_;
  std::int64_t items_;
};

}  // namespace lamina::detail::cpu
