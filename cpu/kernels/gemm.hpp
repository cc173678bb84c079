#pragma once

#include "cpu/kernels/product_parts.hpp"

namespace lamina::detail::cpu {

/// Products of plain matrices, one or a batch. A block of the result is a chunk of rows by a band of columns.
/// The left operand is read where it lies, or if it is transposed, from a copy of the chunk.
template <class T>
class Gemm {
 public:
  explicit Gemm(const GemmSetup& setup)
      : setup_(setup),
        bands_(round_up(divide_up(problem().columns, widest_band), setup.column_owners)),
        right_{nullptr, problem().depth, problem().columns,
               Panels<T>::pitch_for(divide_up(problem().columns, bands_))} {
    const auto& [rows, columns, depth, left, right, batch] = problem();
    const std::int64_t batches = problem().batches();
    // Small chunks leave a short weight gradient time to fetch the weights that it will update.
    const std::int64_t least =
        left.transposed && batches == 1 ? std::clamp<std::int64_t>(depth / 2, 24, 128) : 128;
    const std::int64_t most =
        rows_in_chunk(right_, bands_, least, divide_up(batches * rows * bands_, setup.threads));
    chunks_ = std::min(rows, round_up(divide_up(rows, most), divide_up(setup.threads, batches * bands_)));
    bands_ = std::min(right_.count(), std::max(bands_, divide_up(setup.threads, batches * chunks_)));
    items_ = std::min(blocks(), 4 * setup.threads);
    // A weight gradient's right operand is the layer's input. Every thread has read that in the forward pass,
    // while a packed copy would have to cross between their caches.
    const bool is_cached = (left.transposed || batches > 1) && bytes_of<T>(depth * columns) <= 512 << 10;
    const bool is_dense = !right.transposed && right.pitch == columns && columns % lanes<T> == 0;
    packing_ = setup.is_packed               ? Packing::given
               : is_cached && is_dense       ? Packing::never
               : chunks_ == 1 || batches > 1 ? Packing::on_use
                                             : Packing::first;
  }

  std::int64_t panel_pitch() const { return right_.pitch; }

  ContractionKernel kernel() const {
    std::optional<Epilogue> epilogue = banded_epilogue(items_, problem().columns, bands_);
    if (epilogue && problem().left.transposed) epilogue->sum_parts = 0;
    return {{"gemm", {}, epilogue, packing_ == Packing::first ? bytes_of<T>(right_.size()) : 0}};
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    const std::int64_t term_pitch = packing_ == Packing::never ? problem().columns : right_.pitch;
    return [*this, bound = Bound<T>(task, addresses, setup_.left),
            rows = evenly_spaced(most_rows(), {left_pitch(), sums_pitch()}),
            terms = evenly_spaced(problem().depth, {1, term_pitch})] {
      const std::int64_t packers = packers_for(right_.count(), right_.rows, setup_.threads);
      if (packing_ == Packing::first)
        parallel_for(packers, [&](std::int64_t item) {
          pack(bound, Range::piece(item, packers, right_.columns, right_.pitch));
        });
      parallel_for(items_, [&](std::int64_t item) { run(bound, rows, terms, item); });
    };
  }

 private:
  /// When the right operand is copied to panels: all of it before the product, each piece as it is used, or
  /// by the plan.
  enum class Packing : std::uint8_t { first, on_use, given, never };

  const MatmulProblem& problem() const { return setup_.problem; }
  std::int64_t blocks() const { return problem().batches() * chunks_ * bands_; }
  std::int64_t most_rows() const { return divide_up(problem().rows, chunks_); }
  std::int64_t left_pitch() const {
    return problem().left.transposed ? staging_pitch(problem().depth) : problem().left.pitch;
  }
  std::int64_t sums_pitch() const {
    return std::min(divide_up(right_.count(), bands_) * right_.pitch, round_up(right_.columns, lanes<T>));
  }

  /// The right operand's matrix, from `column` on.
  Matrix<const T> right_from(const Bound<T>& bound, std::int64_t batch, std::int64_t column) const {
    const MatrixView& view = problem().right;
    const Matrix<const T> matrix{bound.other + problem().start(view, batch), view.pitch};
    return view.transposed ? matrix.from(column, 0) : matrix.from(0, column);
  }
  Panels<T> packed(const Bound<T>& bound, Range columns) const {
    return Panels<T>{bound.packed, right_.rows, right_.columns, right_.pitch}.part(columns);
  }
  void pack(const Bound<T>& bound, Range columns) const {
    const Panels<T> panels = packed(bound, columns);
    const Matrix<const T> from = right_from(bound, 0, columns.first);
    problem().right.transposed ? panels.fill_transposed(from) : panels.fill({0, panels.rows}, from);
  }

  void run(const Bound<T>& bound, Entries all_rows, Entries terms, std::int64_t item) const {
    const auto& [height, width, depth, left, right, batch_sizes] = problem();
    const auto program = bound.start_program();
    const std::int64_t size = most_rows() * sums_pitch();
    const std::int64_t staged = left.transposed ? most_rows() * left_pitch() : 0;
    const Matrix<T> stage{workspace<T>(staged + 2 * size + PassingPanels<T>::room(right_.pitch)),
                          left_pitch()};
    const Matrix<T> sums{stage.data + staged, sums_pitch()};
    // The product fetches long rows itself, just ahead of their use.
    const std::int64_t fetched_pitch = !left.transposed && depth >= 64 ? left.pitch : 0;

    const Range own = Range::piece(item, items_, blocks());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      // A transposed chunk is copied once for all its bands. Otherwise a band serves all the chunks in turn.
      const std::int64_t batch = at / (chunks_ * bands_);
      const std::int64_t chunk = (left.transposed ? at / bands_ : at) % chunks_;
      const Range rows = Range::piece(chunk, chunks_, height);
      const Range band =
          Range::piece((left.transposed ? at : at / chunks_) % bands_, bands_, width, right_.pitch);
      const Range result_rows{batch * height + rows.first, rows.count};
      const Matrix<const T> source{bound.source + problem().start(left, batch), left.pitch};
      if (left.transposed && (at == own.first || band.first == 0))
        transpose(stage, source.from(0, rows.first), depth, rows.count);

      Prefetcher prefetcher;
      bound.prefetch(prefetcher, width, result_rows, band);
      if (!left.transposed && fetched_pitch == 0 && chunk + 1 < chunks_)
        prefetcher.add(source.data, sizeof(T), left.pitch, Range::piece(chunk + 1, chunks_, height),
                       {0, depth});
      const auto multiply_by = [&](const auto& panels) {
        multiply(left.transposed ? stage.data : source.from(rows.first, 0).data, panels, sums.data,
                 all_rows.first(rows.count), terms, false, prefetcher, fetched_pitch);
      };
      const Matrix<const T> unpacked = right_from(bound, batch, band.first);
      switch (packing_) {
        case Packing::first: multiply_by(packed(bound, band)); break;
        case Packing::given:
          multiply_by(Panels<const T>{bound.other, depth, width, right_.pitch}.part(band));
          break;
        case Packing::never:
          multiply_by(PanelsInPlace<T>{{unpacked.data, depth, band.count, right_.pitch}});
          break;
        case Packing::on_use:
          multiply_by(PassingPanels<T>{
              {sums.data + 2 * size, depth, band.count, right_.pitch}, unpacked, right.transposed});
      }
      bound.hand_on(program, sums, sums.data + size, result_rows, band, width);
    }
    if (program) program->finish(item, 0, width);
  }

  GemmSetup setup_;
  std::int64_t bands_;
  Panels<T> right_;
  std::int64_t chunks_ = 1;
  std::int64_t items_ = 1;
  Packing packing_ = Packing::first;
};

}  // namespace lamina::detail::cpu
