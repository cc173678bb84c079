#include "cpu/kernels/convolution.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <vector>

#include "cpu/thread_pool.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {
namespace {

struct Range {
  std::int64_t first;
  std::int64_t count;

  /// Piece `index` of `total` things cut into pieces of `size`.
  static Range piece(std::int64_t index, std::int64_t size, std::int64_t total) {
    const std::int64_t first = std::min(total, index * size);
    return {first, std::min(size, total - first)};
  }
};

template <class T>
class Convolution {
 public:
  explicit Convolution(const Im2colLayout& layout)
      : layout_(layout),
        columns_(layout.columns()),
        filters_(layout.group_filters()),
        tile_rows_(std::clamp<std::int64_t>(tile_elements / columns_, least_rows, 1024)) {}

  void forward(const T* x, const T* w, T* y) const {
    each_block(filters_, [&](Range rows, std::int64_t group, Range part) {
      outputs(y, rows, group).middleCols(part.first, part.count).noalias() =
          im2col(x, rows, group) * weights(w, group).middleRows(part.first, part.count).transpose();
    });
  }

  void data_gradient(const T* w, const T* dy, T* dx) const {
    if (layout_.pointwise()) return pointwise_data_gradient(w, dy, dx);
    // A thread owns whole samples, so that overlapping windows add up without a race.
    const std::int64_t samples = std::max<std::int64_t>(1, tile_rows_ / layout_.sample_outputs());
    parallel_for(divide_up(layout_.batch, samples), [&](std::int64_t item) {
      const Range own = Range::piece(item, samples, layout_.batch);
      const std::int64_t sample_size = layout_.sample_inputs() * layout_.channels;
      std::fill_n(dx + own.first * sample_size, own.count * sample_size, T{});
      each_tile({own.first * layout_.sample_outputs(), own.count * layout_.sample_outputs()},
                [&](Range rows) {
                  for (std::int64_t group = 0; group < layout_.groups; ++group) {
                    T* tile = workspace();
                    view(tile, rows.count, columns_, columns_).noalias() =
                        outputs(dy, rows, group) * weights(w, group);
                    each_run(rows, group, [&](std::int64_t column, std::int64_t input, std::int64_t length) {
                      for (std::int64_t i = 0; i < length; ++i) dx[input + i] += tile[column + i];
                    });
                  }
                });
    });
  }

  void weight_gradient(const T* x, const T* dy, T* dw, std::int64_t splits) const {
    const std::int64_t height = share(filters_, splits * layout_.groups);
    const std::int64_t shares = divide_up(filters_, height);
    parallel_for(splits * layout_.groups * shares, [&](std::int64_t item) {
      const std::int64_t group = item / shares % layout_.groups;
      const std::int64_t split = item / shares / layout_.groups;
      const Range part = Range::piece(item % shares, height, filters_);
      View<T> sum = view(dw + (split * layout_.filters + group * filters_ + part.first) * columns_,
                         part.count, columns_, columns_);
      sum.setZero();
      each_tile(Range::piece(split, divide_up(layout_.rows(), splits), layout_.rows()), [&](Range rows) {
        sum.noalias() +=
            outputs(dy, rows, group).middleCols(part.first, part.count).transpose() * im2col(x, rows, group);
      });
    });
  }

 private:
  /// A tile of the column matrix fits the second-level cache, unless that leaves too few rows for a product.
  static constexpr std::int64_t tile_elements = 1 << 16;
  static constexpr std::int64_t least_rows = 128;

  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  template <class U>
  using View =
      Eigen::Map<std::conditional_t<std::is_const_v<U>, const Matrix, Matrix>, 0, Eigen::OuterStride<>>;

  template <class U>
  static View<U> view(U* data, std::int64_t rows, std::int64_t columns, std::int64_t pitch) {
    return {data, rows, columns, Eigen::OuterStride<>(pitch)};
  }
  template <class U>
  View<U> outputs(U* y, Range rows, std::int64_t group) const {
    return view(y + rows.first * layout_.filters + group * filters_, rows.count, filters_, layout_.filters);
  }
  template <class U>
  View<U> pixels(U* x, Range rows, std::int64_t group) const {
    return view(x + rows.first * layout_.channels + group * columns_, rows.count, columns_, layout_.channels);
  }
  View<const T> weights(const T* w, std::int64_t group) const {
    return view(w + group * filters_ * columns_, filters_, columns_, columns_);
  }

  /// How much of `size` one thread takes, when there are only `items` to go round otherwise.
  static std::int64_t share(std::int64_t size, std::int64_t items) {
    return round_up(divide_up(size, divide_up(thread_count(), items)), 16);
  }

  /// Spreads a result with `size` columns a group over the threads: `visit(rows, group, columns)`.
  template <class Visit>
  void each_block(std::int64_t size, Visit visit) const {
    const std::int64_t tiles = divide_up(layout_.rows(), tile_rows_) * layout_.groups;
    const std::int64_t width = share(size, tiles);
    const std::int64_t shares = divide_up(size, width);
    parallel_for(tiles * shares, [&](std::int64_t item) {
      const Range rows = Range::piece(item / shares / layout_.groups, tile_rows_, layout_.rows());
      visit(rows, item / shares % layout_.groups, Range::piece(item % shares, width, size));
    });
  }

  template <class Visit>
  void each_tile(Range rows, Visit visit) const {
    for (std::int64_t done = 0; done < rows.count; done += tile_rows_)
      visit(Range{rows.first + done, std::min(tile_rows_, rows.count - done)});
  }

  T* workspace() const {
    thread_local std::vector<T> memory;
    const auto size = static_cast<std::size_t>(std::min<std::int64_t>(tile_rows_, layout_.rows()) * columns_);
    if (memory.size() < size) memory.resize(size);
    return memory.data();
  }

  /// Calls `visit(offset in the tile, offset in the input, length)` for each stretch that is contiguous in
  /// both.
  template <class Visit>
  void each_run(Range rows, std::int64_t group, Visit visit) const {
    const auto& [batch, channels, filters, groups, depth, height, width] = layout_;
    const std::int64_t own = layout_.group_channels();
    const bool taps_adjoin = width.dilation == 1 && groups == 1;
    for (std::int64_t done = 0; done < rows.count;) {
      const std::int64_t line = (rows.first + done) / width.out;
      const int left = static_cast<int>((rows.first + done) % width.out);
      const int right = static_cast<int>(std::min<std::int64_t>(width.out, left + rows.count - done));
      for (int slab = 0; slab < depth.kernel * height.kernel; ++slab) {
        const int d = depth.input_at(static_cast<int>(line / height.out % depth.out), slab / height.kernel);
        const int h = height.input_at(static_cast<int>(line % height.out), slab % height.kernel);
        if (d < 0 || h < 0) continue;
        const std::int64_t start =
            ((line / height.out / depth.out * depth.in + d) * height.in + h) * width.in;
        for (int out = left; out < right; ++out) {
          const std::int64_t column = (done + out - left) * columns_ + own * slab * width.kernel;
          const bool inside =
              taps_adjoin && width.input_at(out, 0) >= 0 && width.input_at(out, width.kernel - 1) >= 0;
          const int taps = inside ? width.kernel : 1;
          for (int tap = 0; tap < width.kernel; tap += taps) {
            const int w = width.input_at(out, tap);
            if (w >= 0) visit(column + tap * own, (start + w) * channels + group * own, taps * own);
          }
        }
      }
      done += right - left;
    }
  }

  View<const T> im2col(const T* x, Range rows, std::int64_t group) const {
    if (layout_.pointwise()) return pixels(x, rows, group);
    T* tile = workspace();
    if (layout_.depth.padding + layout_.height.padding + layout_.width.padding > 0)
      std::fill_n(tile, rows.count * columns_, T{});
    each_run(rows, group, [&](std::int64_t column, std::int64_t input, std::int64_t length) {
      std::copy_n(x + input, length, tile + column);
    });
    return view(static_cast<const T*>(tile), rows.count, columns_, columns_);
  }

  void pointwise_data_gradient(const T* w, const T* dy, T* dx) const {
    each_block(columns_, [&](Range rows, std::int64_t group, Range part) {
      pixels(dx, rows, group).middleCols(part.first, part.count).noalias() =
          outputs(dy, rows, group) * weights(w, group).middleCols(part.first, part.count);
    });
  }

  Im2colLayout layout_;
  std::int64_t columns_;
  std::int64_t filters_;
  std::int64_t tile_rows_;
};

template <class T>
void convolve(const Product& product, const T* first, const T* second, T* result) {
  const Convolution<T> convolution(product.op.layout);
  switch (product.op.result) {
    case Role::output: return convolution.forward(first, second, result);
    case Role::input: return convolution.data_gradient(first, second, result);
    case Role::filter: return convolution.weight_gradient(first, second, result, product.engine.splits);
  }
}

}  // namespace

void convolve(const Product& product, const std::byte* first, const std::byte* second, std::byte* result) {
  const auto run = [&]<class T>(T) {
    convolve<T>(product, reinterpret_cast<const T*>(first), reinterpret_cast<const T*>(second),
                reinterpret_cast<T*>(result));
  };
  product.engine.operands == DType::f64 ? run(double{}) : run(float{});
}

}  // namespace lamina::detail::cpu
