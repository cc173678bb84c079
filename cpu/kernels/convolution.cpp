#include "cpu/kernels/convolution.hpp"

#include <numeric>
#include <optional>
#include <vector>

#include <lamina/core/threads.hpp>

#include "cpu/kernels/panels.hpp"
#include "cpu/loop_kernel.hpp"
#include "cpu/thread_pool.hpp"
#include "framework/plan/depthwise.hpp"

namespace lamina::detail::cpu {
namespace {

/// Several such buffers share the second-level cache.
constexpr std::int64_t buffer_elements = 1 << 14;

/// This thread's own memory, which only ever grows.
template <class T>
T* workspace(std::int64_t elements) {
  thread_local std::vector<Tile> memory;
  memory.resize(std::max<std::size_t>(memory.size(), divide_up(elements * sizeof(T), sizeof(Tile))));
  return memory[0].as<T>();
}

/// A task's addresses, and its program if it has one.
template <class T>
struct Bound {
  Bound(const Task& task, std::span<std::byte* const> addresses, bool backward)
      : windows(task.product->op.layout, backward) {
    const Product& product = *task.product;
    const auto at = [&](SlotId slot) {
      return slot == none ? nullptr : reinterpret_cast<T*>(addresses[slot]);
    };
    source = at(product.operands.at(backward ? 1 : 0));
    other = at(product.operands.at(backward ? 0 : 1));
    packed = at(product.workspace);
    result = at(product.result);
    if (product.engine.fuses) program.emplace(task, addresses);
  }

  Windows windows;
  /// The operand that windows slide over, and the filter or the upstream gradient.
  const T* source;
  const T* other;
  T* packed;
  T* result;
  std::optional<LoopKernel> program;
};

/// The forward pass and the data gradient: each target pixel sums its terms. The filter is packed once, and
/// then a chunk of pixels at a time is multiplied and handed to the task's program, or stored.
template <class T>
class Gather {
 public:
  Gather(const Contraction& op, std::int64_t threads)
      : layout_(op.layout),
        backward_(op.result == Role::input),
        from_(backward_ ? layout_.group_filters() : layout_.group_channels()),
        to_(backward_ ? layout_.group_channels() : layout_.group_filters()),
        filter_{nullptr, layout_.taps() * from_, to_, Panels<T>::pitch_for(to_)},
        threads_(threads),
        chunks_(layout_, backward_, chunk_rows(), divide_up(threads_, layout_.groups)),
        bands_(std::min(filter_.count(), divide_up(threads_, chunks_.size() * layout_.groups))),
        items_(std::min(chunks_.size() * layout_.groups * bands_, 4 * threads_)) {}

  void describe(Engine& engine, bool may_fuse) const {
    engine.fuses = may_fuse && layout_.groups * bands_ == 1 && !is_thin();
    engine.sum_parts = engine.fuses && to_ <= tile_capacity ? items_ : 0;
    engine.workspace_bytes = layout_.groups * filter_.size() * sizeof(T);
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = Bound<T>(task, addresses, backward_)] {
      if (is_thin()) return parallel_for(threads_, [&](std::int64_t item) { dot_products(bound, item); });
      const std::int64_t panels = layout_.groups * filter_.count();
      const std::int64_t packers =
          std::clamp<std::int64_t>(panels * filter_.rows / 256, 1, std::min(panels, threads_));
      parallel_for(packers, [&](std::int64_t item) { pack(bound, Range::piece(item, packers, panels)); });
      parallel_for(items_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  std::int64_t chunk_rows() const {
    const std::int64_t rows = backward_ ? layout_.input_pixels() : layout_.rows();
    const std::int64_t fitting =
        std::min<std::int64_t>(2048, buffer_elements / (filter_.count() * filter_.pitch));
    return std::max<std::int64_t>(48, std::min(fitting, divide_up(rows * layout_.groups, threads_)));
  }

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
    for (std::int64_t at = panels.first; at < panels.end(); ++at) {
      const std::int64_t group = at / filter_.count();
      const std::int64_t panel = at % filter_.count();
      const Matrix<const T> own{bound.other + group * filter_.rows * to_, layout_.columns()};
      const Matrix<T> to = packed(bound, group)[panel];
      if (!backward_) transpose(to, own.from(panel * filter_.pitch, 0), filter_.width(panel), filter_.rows);
      for (int tap = 0; backward_ && tap < layout_.taps(); ++tap)
        copy(to.from(tap * from_, 0), own.from(0, tap * to_ + panel * filter_.pitch), from_,
             filter_.width(panel), true);
    }
  }

  void run(const Bound<T>& bound, std::int64_t item) const {
    std::optional<LoopKernel::Sweep> program;
    if (bound.program) program.emplace(*bound.program);
    const Range own = Range::piece(item, items_, chunks_.size() * layout_.groups * bands_);
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at % chunks_.size()];
      const std::int64_t group = at / chunks_.size() / bands_;
      const Range band = Range::piece(at / chunks_.size() % bands_, bands_, to_, filter_.pitch);
      const Panels<T> filter = packed(bound, group).part(band);
      Panels<T> sums{nullptr, chunk.rows.count, band.count, filter_.pitch};
      sums.data = workspace<T>(2 * sums.size());
      const auto product = [&](std::int64_t origin, std::span<const Entry> pixels,
                               std::span<const Entry> terms) {
        multiply(bound.source + origin + group * from_, filter, sums, pixels, terms, false);
      };
      bound.windows.each_kind(chunk, {from_, from_ * layout_.groups, filter_.pitch}, std::ref(product));

      const bool in_place = program && to_ == sums.pitch;
      const Matrix<T> rows = program ? Matrix<T>{sums.data + (in_place ? 0 : sums.size()), to_}
                                     : Matrix<T>{bound.result, to_ * layout_.groups}.from(
                                           chunk.rows.first, group * to_ + band.first);
      // The last panel goes first, since the others mend what it spills.
      for (std::int64_t panel = sums.count() - 1; panel >= 0 && !in_place; --panel)
        copy(rows.from(0, panel * sums.pitch), sums[panel], sums.rows, sums.width(panel),
             band.count == rows.pitch);
      if (program)
        program->run(chunk.rows.first * to_, chunk.rows.end() * to_, reinterpret_cast<std::byte*>(rows.data));
    }
    if (program) program->finish(item, 0, to_);
  }

  Im2colLayout layout_;
  bool backward_;
  /// One group's channels in the source and in the target.
  std::int64_t from_;
  std::int64_t to_;
  Panels<T> filter_;
  std::int64_t threads_;
  Chunks chunks_;
  /// Pieces of the target's channels, where there are too few chunks to go round.
  std::int64_t bands_;
  std::int64_t items_;
};

/// The weight gradient is the same product with pixels and terms exchanged. A thread sums a block of
/// channels by filters over its split of the pixels.
template <class T>
class FilterGradient {
 public:
  FilterGradient(const Contraction& op, std::int64_t threads)
      : layout_(op.layout),
        pitch_(Panels<T>::pitch_for(layout_.group_filters())),
        bands_(divide_up(layout_.group_filters(), 128)),
        blocks_(divide_up(layout_.columns() * band_width(), 3 * buffer_elements)),
        splits_(items() >= 4 * threads ? 1 : std::clamp<std::int64_t>(layout_.rows() / 512, 1, threads)),
        chunks_(layout_, false,
                std::min({std::int64_t{2048}, 2 * buffer_elements / band_width(),
                          divide_up(layout_.rows(), splits_)}),
                splits_) {
    blocks_ =
        std::min<std::int64_t>(round_up(blocks_, threads / std::gcd(threads, items() / blocks_ * splits_)),
                               divide_up(layout_.group_channels(), 8));
  }

  void describe(Engine& engine, bool may_fuse) const {
    engine.splits = splits_;
    engine.fuses = may_fuse && splits_ * layout_.taps() == 1 && layout_.group_channels() >= 64;
  }

  std::function<void()> bind(const Task& task, std::span<std::byte* const> addresses) const {
    return [*this, bound = Bound<T>(task, addresses, false)] {
      parallel_for(items() * splits_, [&](std::int64_t item) { run(bound, item); });
    };
  }

 private:
  std::int64_t band_width() const { return round_up(divide_up(layout_.group_filters(), bands_), pitch_); }
  std::int64_t items() const { return layout_.groups * bands_ * blocks_; }

  void run(const Bound<T>& bound, std::int64_t item) const {
    const std::int64_t split = item / items();
    const std::int64_t group = item % items() / (bands_ * blocks_);
    const Range band = Range::piece(item / blocks_ % bands_, bands_, layout_.group_filters(), pitch_);
    const Range channels = Range::piece(item % blocks_, blocks_, layout_.group_channels(), 8);
    const std::int64_t first_filter = group * layout_.group_filters() + band.first;
    // Pixels that lie whole kilobytes apart would evict each other from the caches, so they are brought
    // together.
    const bool staged = layout_.pointwise() && layout_.channels % 256 == 0;
    const std::int64_t source_pitch = staged ? round_up(channels.count, 32) + 16 : layout_.channels;

    Panels<T> sums{nullptr, layout_.taps() * channels.count, band.count, pitch_};
    const std::int64_t chunk_size =
        chunks_.most_rows() * (sums.count() * pitch_ + (staged ? source_pitch : 0));
    sums.data = workspace<T>(sums.size() + std::max(chunk_size, pitch_ * channels.count));
    std::fill_n(sums.data, sums.size(), T{});
    const Range own = Range::piece(split, splits_, chunks_.size());
    for (std::int64_t at = own.first; at < own.end(); ++at) {
      const Chunks::Chunk chunk = chunks_[at];
      const Panels<T> upstream{sums.data + sums.size(), chunk.rows.count, band.count, pitch_};
      const Matrix<const T> rows =
          Matrix<const T>{bound.other, layout_.filters}.from(chunk.rows.first, first_filter);
      // A few rows at a time, so that memory is read nearly in order.
      for (std::int64_t top = 0, height = upstream.count() > 1 ? 8 : upstream.rows; top < upstream.rows;
           top += height) {
        for (std::int64_t panel = 0; panel < upstream.count(); ++panel)
          copy(upstream[panel].from(top, 0), rows.from(top, panel * pitch_),
               std::min(height, upstream.rows - top), upstream.width(panel), true);
      }
      const T* source = bound.source + group * layout_.group_channels() + channels.first;
      if (staged) {
        const Matrix<T> stage{upstream.data + upstream.size(), source_pitch};
        copy(stage, Matrix<const T>{source, layout_.channels}.from(chunk.rows.first, 0), chunk.rows.count,
             channels.count, true);
        source = stage.from(-chunk.rows.first, 0).data;
      }
      const auto product = [&](std::int64_t origin, std::span<const Entry> pixels,
                               std::span<const Entry> terms) {
        multiply(source + origin, upstream, sums, terms, pixels, true);
      };
      bound.windows.each_kind(chunk, {channels.count, source_pitch, pitch_}, std::ref(product));
    }

    hand_on(bound, sums, split * layout_.filters + first_filter, channels);
  }

  /// Stores the sums, or runs the program on them, a panel of filters at a time.
  void hand_on(const Bound<T>& bound, const Panels<T>& sums, std::int64_t first_filter,
               Range channels) const {
    std::optional<LoopKernel::Sweep> program;
    if (bound.program) program.emplace(*bound.program, 0, layout_.columns());
    for (std::int64_t panel = 0; panel < sums.count(); ++panel, first_filter += pitch_) {
      const Matrix<T> rows =
          program ? Matrix<T>{sums.data + sums.size(), channels.count}
                  : Matrix<T>{bound.result, layout_.columns()}.from(first_filter, channels.first);
      for (std::int64_t tap = 0; tap < layout_.taps(); ++tap)
        transpose(rows.from(0, tap * layout_.group_channels()), sums[panel].from(tap * channels.count, 0),
                  channels.count, sums.width(panel));
      for (std::int64_t row = 0; program && row < sums.width(panel); ++row) {
        const std::int64_t first = (first_filter + row) * layout_.columns() + channels.first;
        program->run(first, first + channels.count, reinterpret_cast<std::byte*>(rows.from(row, 0).data));
      }
    }
  }

  Im2colLayout layout_;
  std::int64_t pitch_;
  /// Pieces of one group's filters, of its channels, and of the pixels.
  std::int64_t bands_;
  std::int64_t blocks_;
  std::int64_t splits_;
  Chunks chunks_;
};

template <class Use>
auto with_pass(const Contraction& op, int threads, Use use) {
  const auto typed = [&]<class T>(T) {
    return op.result == Role::filter ? use(FilterGradient<T>(op, threads)) : use(Gather<T>(op, threads));
  };
  return op.precision == Precision::f64 ? typed(double{}) : typed(float{});
}

}  // namespace

Engine convolution_engine(const Contraction& op, bool may_fuse) {
  // bf16 operands are rounded and then multiplied as floats, which gives a tensor core's products.
  Engine engine{.operands = sum_type(op), .result = sum_type(op)};
  // Its kind is the number of threads that it is cut up for.
  engine.kind = static_cast<int>(std::clamp<double>(op.flops() / 4e5, 1, cpu_threads()));
  with_pass(op, engine.kind, [&](const auto& pass) { pass.describe(engine, may_fuse); });
  return engine;
}

std::function<void()> convolution_kernel(const Task& task, std::span<std::byte* const> addresses) {
  return with_pass(task.product->op, task.product->engine.kind,
                   [&](const auto& pass) { return pass.bind(task, addresses); });
}

}  // namespace lamina::detail::cpu
