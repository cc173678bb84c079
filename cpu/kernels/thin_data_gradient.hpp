#pragma once

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// The data gradient for an input with too few channels to fill a vector. The taps along a line count as
/// channels in the product, and each input pixel then adds up the shares that its taps were given.
template <class T>
class ThinDataGradient {
 public:
  /// Where it takes at most two thirds of the vectors, and a line fits in a chunk.
  static bool suits(const Contraction& op) {
    const Im2colLayout& layout = op.layout;
    const std::int64_t taps = layout.width.kernel;
    return op.result == Role::input && layout.groups == 1 && layout.channels <= lanes<T> &&
           3 * divide_up(taps * layout.channels, lanes<T>) <= 2 * taps &&
           layout.width.out * round_up(taps * layout.channels, lanes<T>) <= 4 * buffer_elements;
  }

  ThinDataGradient(const Contraction& op, std::int64_t threads)
      : line_(op.layout.width),
        channels_(op.layout.channels),
        layout_(taps_as_channels(op.layout)),
        pitch_(round_up(layout_.channels, lanes<T>)),
        filter_{nullptr, std::int64_t{layout_.taps()} * layout_.filters, layout_.channels,
                Panels<T>::pitch_for(layout_.channels)},
        chunks_(layout_, true, std::max<std::int64_t>(line_.out, 2 * buffer_elements / pitch_), threads),
        items_(std::min(chunks_.size(), 4 * threads)) {}

  void describe(Engine& engine, bool may_fuse) const {
    engine.fuses = may_fuse;
    engine.sum_parts = may_fuse ? items_ : 0;
    engine.workspace_bytes = filter_.size() * sizeof(T);
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = Bound<T>(task, addresses, layout_, true), shares = shares_of_a_line()] {
      const Panels<T> filter{bound.packed, filter_.rows, filter_.columns, filter_.pitch};
      for (std::int64_t panel = 0; panel < filter.count(); ++panel)
        pack_filter(filter[panel], {panel * filter.pitch, filter.width(panel)}, bound.other, layout_, true);
      parallel_for(items_, [&](std::int64_t item) { run(bound, filter, shares, item); });
    };
  }

 private:
  /// Where each input pixel's shares lie among the sums of a line.
  using Shares = std::vector<std::vector<std::int64_t>>;

  static Im2colLayout taps_as_channels(Im2colLayout layout) {
    layout.channels *= layout.width.kernel;
    layout.width = {.in = layout.width.out, .out = layout.width.out};
    return layout;
  }

  Shares shares_of_a_line() const {
    Shares shares(line_.in);
    for (int pixel = 0; pixel < line_.in; ++pixel) {
      for (int tap = 0; tap < line_.kernel; ++tap) {
        if (const int output = line_.output_at(pixel, tap); output >= 0)
          shares[pixel].push_back(output * pitch_ + tap * channels_);
      }
    }
    return shares;
  }

  void run(const Bound<T>& bound, const Panels<T>& filter, const Shares& shares, std::int64_t item) const {
    std::optional<LoopKernel::Runner> program;
    if (bound.program) program.emplace(*bound.program);
    const Range own = Range::piece(item, items_, chunks_.size());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at];
      const std::int64_t lines = chunk.rows.count / line_.out;
      const Range pixels{chunk.rows.first / line_.out * line_.in, lines * line_.in};
      // Each pixel is read and written as a whole vector, so both buffers have one to spare.
      const std::int64_t size = chunk.rows.count * pitch_ + lanes<T>;
      T* const sums = workspace<T>(size + pixels.count * channels_ + lanes<T>);
      T* const values = sums + size;
      CacheWarmer warmer;
      bound.foresee(warmer, channels_, pixels, {0, channels_});
      const auto product = [&](std::int64_t origin, Entries rows, Entries terms) {
        multiply(bound.source + origin, filter, sums, rows, terms, false, warmer);
      };
      bound.windows.each_kind(chunk, {layout_.filters, layout_.filters, pitch_, filter.pitch},
                              std::ref(product));
      for (std::int64_t line = 0; line < lines; ++line)
        add_up(values + line * line_.in * channels_, sums + line * line_.out * pitch_, shares);
      program ? run_on<T>(*program, {values, channels_}, pixels, {0, channels_}, channels_)
              : void(std::copy_n(values, pixels.count * channels_, bound.result + pixels.first * channels_));
    }
    if (program) program->finish(item, 0, channels_);
  }

  void add_up(T* pixel, const T* sums, const Shares& shares) const {
    for (const std::vector<std::int64_t>& own : shares) {
      Vector<T> total = simd::pset1<Vector<T>>(0);
      for (const std::int64_t share : own) total = simd::padd(total, simd::ploadu<Vector<T>>(sums + share));
      simd::pstoreu(std::exchange(pixel, pixel + channels_), total);
    }
  }

  ConvAxis line_;
  std::int64_t channels_;
  Im2colLayout layout_;
  /// Of the sums.
  std::int64_t pitch_;
  Panels<T> filter_;
  Chunks chunks_;
  std::int64_t items_;
};

}  // namespace lamina::detail::cpu
