#pragma once

#include "cpu/kernels/winograd_transforms.hpp"

namespace lamina::detail::cpu {

/// The forward pass, and the data gradient with the filter flipped. A chunk of patches at a time is
/// taken to points, multiplied, and taken back a line at a time for the task's program.
template <class T>
class WinogradConv {
 public:
  WinogradConv(const Contraction& op, std::int64_t threads)
      : layout_(op.layout),
        backward_(op.result == Role::input),
        from_(backward_ ? layout_.filters : layout_.channels),
        to_(backward_ ? layout_.channels : layout_.filters),
        filter_{nullptr, from_, to_, Panels<T>::pitch_for(to_)},
        chunks_(patches_of(layout_, backward_), false, chunk_patches, threads),
        items_(std::min(chunks_.size(), 4 * threads)),
        sources_(chunks_.most_rows(), from_),
        sums_(chunks_.most_rows(), to_),
        patches_(evenly_spaced(chunks_.most_rows(), {sources_.pitch, sums_.pitch})),
        terms_(evenly_spaced(from_, {1, filter_.pitch})) {}

  ContractionKernel kernel() const {
    return {{"winograd", {}, whole_row_epilogue(items_, to_), bytes_of<T>(points * filter_step())}};
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = BoundConv<T>(task, addresses, layout_, backward_)] {
      parallel_for(filter_.count(), [&](std::int64_t panel) { pack(bound, panel); });
      parallel_for(items_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  std::int64_t filter_step() const { return staging_pitch(filter_.size()); }
  Panels<T> packed(const BoundConv<T>& bound, int point) const {
    return {bound.packed + point * filter_step(), from_, to_, filter_.pitch};
  }

  [[gnu::flatten]] void pack(const BoundConv<T>& bound, std::int64_t panel) const {
    const std::int64_t size = from_ * filter_.pitch;
    const std::int64_t step = filter_step();
    T* const taps = workspace<T>(9 * size);
    T* const to = packed(bound, 0)[panel].data;
    pack_filter<T>({taps, layout_.taps() * from_, filter_.width(panel), filter_.pitch}, panel * filter_.pitch,
                   bound.other, layout_, backward_);
    for (std::int64_t at = 0; at < size; at += lanes<T>) {
      transform_square<3>(
          filter_to_points,
          [&](int tap) { return simd::load(taps + (backward_ ? 8 - tap : tap) * size + at); },
          [&](int point, Vector<T> value) { simd::store(to + point * step + at, value); });
    }
  }

  void run(const BoundConv<T>& bound, std::int64_t item) const {
    const auto program = bound.start_program();
    const ConvAxis& down = layout_.height;
    const ConvAxis& along = layout_.width;
    const Images<T> source =
        backward_ ? Images<T>{{bound.source, from_}, from_, down.out, along.out, down.padding - 2,
                              along.padding - 2}
                  : Images<T>{{bound.source, from_}, from_, down.in, along.in, -down.padding, -along.padding};
    const std::int64_t height = backward_ ? down.in : down.out;
    const std::int64_t width = backward_ ? along.in : along.out;
    PointMatrices<T> sources = sources_;
    PointMatrices<T> sums = sums_;
    sources.data = workspace<T>(sources.size() + sums.size() + 4 * chunks_.most_rows() * to_);
    sums.data = sources.data + sources.size();

    const Range own = Range::piece(item, items_, chunks_.size());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at];
      to_points<4>(sources, source, chunk, source_to_points);
      Prefetcher prefetcher;
      bound.prefetch(prefetcher, to_, pixels_near(chunk, height, width), {0, to_});
      if (at + 1 < chunks_.size())
        prefetcher.add(bound.source, sizeof(T), from_,
                       pixels_near(chunks_[at + 1], source.height, source.width, 1), {0, from_});
      for (int point = 0; point < points; ++point)
        multiply(sources[point], packed(bound, point), sums[point], Entries(patches_).first(chunk.rows.count),
                 terms_, false, prefetcher);

      const Range across = chunk.box[3];
      const Matrix<T> lines{sums.data + sums.size(), 2 * across.count * to_};
      each_line(chunk, [&](std::int64_t sample, std::int64_t line, std::int64_t done) {
        from_points(lines, sums, {done, across.count});
        const std::int64_t count = std::min(2 * across.count, width - 2 * across.first);
        for (std::int64_t y = 2 * line; y < std::min(height, 2 * line + 2); ++y) {
          const Range pixels{(sample * height + y) * width + 2 * across.first, count};
          T* const values = lines.from(y % 2, 0).data;
          program ? run_on<T>(*program, {values, to_}, pixels, {0, to_}, to_)
                  : void(std::copy_n(values, count * to_, bound.result + pixels.first * to_));
        }
      });
    }
    if (program) program->finish(item, 0, to_);
  }

  /// Writes the two `lines` of pixels that some patches make.
  [[gnu::flatten]] void from_points(const Matrix<T> lines, const PointMatrices<T> sums, Range patches) const {
    const std::int64_t channels = to_;
    for (std::int64_t patch = 0; patch < patches.count; ++patch) {
      each_vector<T>(channels, [&](std::int64_t channel) {
        const T* const from = sums.data + (patches.first + patch) * sums.pitch + channel;
        transform_square<4>(
            points_to_result, [&](int point) { return simd::load(from + point * sums.step); },
            [&](int pixel, Vector<T> value) {
              simd::store(lines.from(pixel / 2, (2 * patch + pixel % 2) * channels + channel).data, value);
            });
      });
    }
  }

  Im2colLayout layout_;
  bool backward_;
  /// Channels in the source and in the target.
  std::int64_t from_;
  std::int64_t to_;
  Panels<T> filter_;
  Chunks chunks_;
  std::int64_t items_;
  PointMatrices<T> sources_;
  PointMatrices<T> sums_;
  std::vector<Entry> patches_;
  std::vector<Entry> terms_;
};

}  // namespace lamina::detail::cpu
