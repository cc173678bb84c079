// A quantised layer's sums. Each is a dot product of two rows, so the weights are read where they lie. VNNI
// multiplies their bytes as they are. Otherwise a vector of them splits into the even and the odd ones as
// 16-bit numbers, whose products no level saturates, and the input is laid out to match. Many rows go in
// tiles, on AMX or VNNI.

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include <bit>

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/product_parts.hpp"
#ifdef __AVX512BW__
#include "cpu/kernels/pairs.hpp"
#endif

namespace lamina::detail::cpu {
namespace {

using Words = Vector<std::uint16_t>;
/// Unsigned, since a sum may wrap around before the weights' zero point is taken out.
using Sums = Vector<std::uint32_t>;

/// The products of signed 16-bit lanes, added in pairs.
[[gnu::always_inline]] inline Sums multiply_pairs(Words a, Words b) {
#if defined(__AVX512BW__)
  return std::bit_cast<Sums>(_mm512_madd_epi16(std::bit_cast<__m512i>(a), std::bit_cast<__m512i>(b)));
#elif defined(__AVX2__) && !defined(__AVX512F__)
  return std::bit_cast<Sums>(_mm256_madd_epi16(std::bit_cast<__m256i>(a), std::bit_cast<__m256i>(b)));
#elif defined(__SSE2__) && !defined(__AVX__)
  return std::bit_cast<Sums>(_mm_madd_epi16(std::bit_cast<__m128i>(a), std::bit_cast<__m128i>(b)));
#else
  const auto high = [](auto x) { return std::bit_cast<Vector<std::int32_t>>(x) >> 16; };
  const auto low = [&](Words x) { return high(std::bit_cast<Sums>(x) << 16); };
  return std::bit_cast<Sums>(low(a) * low(b) + high(a) * high(b));
#endif
}

/// Otherwise GCC loads an operand for each use, and regroups the sums until they spill.
template <class V>
[[gnu::always_inline]] inline V in_register(V x) {
#if defined(__SSE2__)
  asm("" : "+v"(x));
#endif
  return x;
}

template <bool Vnni>
class IntegerGemm {
 public:
  IntegerGemm(std::int64_t rows, std::int64_t columns, std::int64_t depth, std::int64_t threads)
      : rows_(rows), columns_(columns), depth_(depth), items_(std::min(threads, divide_up(columns, panel))) {}

  std::function<void()> bind(const Task& task, Addresses addresses) const {
    return [*this, bound = Bound<std::int32_t>(task, addresses, 0)] {
      parallel_for(items_,
                   [&](std::int64_t item) { run(bound, Range::piece(item, items_, columns_, panel)); });
    };
  }

 protected:
  /// A block's sums fill half of the registers.
  static constexpr int block_rows = 4, block_columns = vector_registers / 8;
  /// The vectors of the input that go with one of weights.
  static constexpr int parts = Vnni ? 1 : 2;
  /// Columns whose weights stay in the cache while all rows of a chunk pass them.
  static constexpr std::int64_t panel = 16;
  static constexpr std::int64_t chunk_rows = 64;
  static constexpr std::int64_t band_columns = 256;

  std::int64_t steps() const { return divide_up(depth_, vector_bytes); }
  /// The last vector of a row overlaps the one before.
  std::int64_t start_of(std::int64_t step) const {
    return std::min(step * vector_bytes, depth_ - vector_bytes);
  }

  [[gnu::always_inline]] static Sums add_products(Sums sums, Words weights, int part, Words levels) {
    if constexpr (!Vnni)
      return in_register(sums + multiply_pairs(part == 0 ? weights & 0xff : weights >> 8, levels));
#if defined(__AVX512BW__)
    // As assembly it needs no level of its own.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(levels));
#endif
    return sums;
  }

  /// Writes a row's levels to every `pitch`-th group of parts. Returns what the zero point adds to its sums.
  std::uint32_t spread_row(const std::uint8_t* codes, Words* to, std::int64_t pitch) const {
    constexpr std::uint8_t zero = IntegerLinear::zero_point;
    const auto zeros = std::bit_cast<Words>(Vector<std::uint8_t>{} + zero);
    Sums totals{};
    for (std::int64_t step = 0; step < steps(); ++step, to += parts * pitch) {
      Vector<std::uint8_t> bytes = simd::load(codes + start_of(step));
      for (std::int64_t i = 0; i < step * vector_bytes - start_of(step); ++i) bytes[i] = zero;
      for (int part = 0; part < parts; ++part) {
        to[part] = Vnni ? std::bit_cast<Words>(bytes - zero)
                        : (std::bit_cast<Words>(bytes) >> 8 * part & 0xff) - zero;
        totals = add_products(totals, zeros, part, to[part]);
      }
    }
    std::uint32_t total = 0;
    for (int lane = 0; lane < lanes<std::uint32_t>; ++lane) total += totals[lane];
    return total;
  }

  /// `Rows` rows of `count` columns. Meanwhile it fetches the weights `ahead`.
  template <int Rows>
  void multiply(const Words* levels, const std::uint32_t* excess, const std::uint8_t* weights,
                std::int64_t count, Matrix<std::int32_t> result, std::span<const std::uint8_t> ahead) const {
    constexpr int width = lanes<std::uint32_t>, size = Rows * block_columns, groups = divide_up(size, width);
    // A few rows finish a step too soon for one line to keep up with the memory.
    constexpr int fetches = Rows < block_rows ? divide_up(std::int64_t{block_columns} * vector_bytes, 64) : 1;
    const std::int64_t fetched_each =
        divide_up(std::ssize(ahead), fetches * divide_up(count, block_columns) * steps());
    const std::uint8_t* fetched = ahead.data();
    for (std::int64_t first = 0; first < count; first += block_columns) {
      std::array<const std::uint8_t*, block_columns> lines{};
      for (int i = 0; i < block_columns; ++i) lines[i] = weights + std::min(first + i, count - 1) * depth_;
      std::array<std::array<Sums, width>, groups> sums{};
      const Words* x = levels;
      const auto take_in = [&](std::int64_t at) __attribute__((always_inline)) {
        for (int i = 0; i < fetches; ++i) __builtin_prefetch(fetched, 0, 2), fetched += fetched_each;
        std::array<Words, block_columns> loaded;
#pragma GCC unroll 4
        for (int i = 0; i < block_columns; ++i)
          loaded[i] = in_register(std::bit_cast<Words>(simd::load(lines[i] + at)));
#pragma GCC unroll 8
        for (int i = 0; i < parts * Rows; ++i) {
          const int row = i % Rows, part = i / Rows;
          const Words own = in_register(x[parts * row + part]);
#pragma GCC unroll 4
          for (int column = 0; column < block_columns; ++column) {
            Sums& sum = sums[(row * block_columns + column) / width][(row * block_columns + column) % width];
            sum = add_products(sum, loaded[column], part, own);
          }
        }
        x += parts * Rows;
      };
      const std::int64_t last = depth_ - vector_bytes;
      for (std::int64_t at = 0; at < last; at += vector_bytes) take_in(at);
      take_in(last);
      std::array<Sums, groups> totals;
#pragma GCC unroll 4
      for (int i = 0; i < groups; ++i) totals[i] = simd::sum_each<std::uint32_t>(sums[i]);
      // Columns past the last repeat it, into the rest of the band.
#pragma GCC unroll 16
      for (int i = 0; i < size; ++i)
        *result.from(i / block_columns, first + i % block_columns).data =
            static_cast<std::int32_t>(totals[i / width][i % width] - excess[i / block_columns]);
    }
  }

  void run(const Bound<std::int32_t>& bound, Range own) const {
    constexpr std::array kernels{&IntegerGemm::multiply<1>, &IntegerGemm::multiply<2>,
                                 &IntegerGemm::multiply<3>, &IntegerGemm::multiply<4>};
    const auto program = bound.start_program();
    const auto* const codes = reinterpret_cast<const std::uint8_t*>(bound.source);
    const auto* const weights = reinterpret_cast<const std::uint8_t*>(bound.other);
    const std::int64_t room = chunk_rows * band_columns;
    std::int32_t* const memory =
        workspace<std::int32_t>(2 * room + chunk_rows * parts * steps() * lanes<std::int32_t>);
    auto* const levels = reinterpret_cast<Words*>(memory + 2 * room);
    std::array<std::uint32_t, chunk_rows> excess{};
    for (std::int64_t top = 0; top < rows_; top += chunk_rows) {
      const std::int64_t height = std::min(chunk_rows, rows_ - top);
      const auto height_at = [&](std::int64_t row) {
        return std::min<std::int64_t>(block_rows, height - row);
      };
      for (std::int64_t row = 0; row < height; ++row) {
        const std::int64_t first = row - row % block_rows;
        excess[row] = spread_row(codes + (top + row) * depth_,
                                 levels + parts * (first * steps() + row - first), height_at(first));
      }
      for (std::int64_t left = own.first; left < own.end(); left += band_columns) {
        const Range band{left, std::min(band_columns, own.end() - left)};
        const Matrix<std::int32_t> sums{memory, band_columns};
        for (std::int64_t at = 0; at < band.count; at += panel) {
          const std::int64_t count = std::min(panel, band.count - at);
          const std::uint8_t* const first = weights + (left + at) * depth_;
          // Each block of rows fetches its share of the next panel.
          const std::int64_t next = std::min(panel, own.end() - left - at - count) * depth_;
          for (std::int64_t row = 0; row < height; row += block_rows) {
            const Range share = Range::piece(row / block_rows, divide_up(height, block_rows), next);
            (this->*kernels[height_at(row) - 1])(
                levels + parts * row * steps(), &excess[row], first, count, sums.from(row, at),
                {first + count * depth_ + share.first, std::size_t(share.count)});
          }
        }
        bound.hand_on(program, sums, memory + room, {top, height}, band, columns_);
      }
    }
  }

  std::int64_t rows_, columns_, depth_;
  std::int64_t items_;
};

#ifdef __AVX512BW__
/// The weights are the strip, so that they are still read where they lie, and the sums come out transposed.
class TiledIntegerGemm : IntegerGemm<true> {
 public:
  using IntegerGemm::IntegerGemm;

  static bool suits(const Shape& result, std::int64_t depth) {
    const bool fills =
        bf16_units() == Bf16Units::amx ? result[0] >= 8 : 8 * round_up(result[0], 16) <= 9 * result[0];
    return fills && result[1] >= side && depth % 2 == 0;
  }
  std::function<void()> bind(const Task& task, Addresses addresses) const {
    return [*this, bound = Bound<std::int32_t>(task, addresses, 0), units = bf16_units()] {
      parallel_for(items_, [&](std::int64_t item) {
        run(bound, pairs::Multiplier<true>(units), Range::piece(item, items_, columns_, side));
      });
    };
  }

 private:
  static constexpr std::int64_t side = pairs::side;

  void run(const Bound<std::int32_t>& bound, const pairs::Multiplier<true>& multiply, Range own) const {
    const auto program = bound.start_program();
    const std::int64_t words = 16 * steps(), room = side * band_columns;
    auto* const memory = workspace<std::int32_t>(3 * room + 2 * side * words);
    const Matrix<std::int32_t> sums{memory, band_columns}, turned{memory + 2 * room, side};
    auto *const levels = reinterpret_cast<float*>(memory + 3 * room), *const panel = levels + side * words;
    std::array<std::uint32_t, side> excess{};
    for (std::int64_t top = 0; top < rows_; top += side) {
      const std::int64_t height = std::min(side, rows_ - top);
      for (std::int64_t row = 0; row < height; ++row)
        excess[row] = spread_row(reinterpret_cast<const std::uint8_t*>(bound.source) + (top + row) * depth_,
                                 reinterpret_cast<Words*>(levels + row * words), 1);
      transpose<float>({panel, side}, {levels, words}, round_up(height, 16), words);
      for (std::int64_t left = own.first; left < own.end(); left += band_columns) {
        const Range band{left, std::min(band_columns, own.end() - left)};
        for (std::int64_t at = 0; at < band.count; at += side) {
          // The last strip overlaps the one before.
          const std::int64_t first = std::min(left + at, columns_ - side);
          Prefetcher later;
          later.add(bound.other, 1, depth_, {first + side, std::min(side, own.end() - first - side)},
                    {0, depth_});
          multiply_strip(multiply, reinterpret_cast<const pairs::Half*>(bound.other) + first * depth_ / 2,
                         panel, turned.data, height, later);
          transpose<std::int32_t>(sums.from(0, at), turned.from(left + at - first, 0),
                                  std::min(side, band.count - at), round_up(height, 16));
        }
        for (std::int64_t row = 0; row < height; ++row) {
          for (std::int32_t& sum : std::span(sums.from(row, 0).data, band.count))
            sum = static_cast<std::int32_t>(sum - excess[row]);
        }
        bound.hand_on(program, sums, memory + room, {top, height}, band, columns_);
      }
    }
  }

  void multiply_strip(const pairs::Multiplier<true>& multiply, const pairs::Half* weights, const float* panel,
                      std::int32_t* sums, std::int64_t height, Prefetcher& later) const {
    std::array<std::int64_t, StagedSource::most_steps> starts;
    for (std::int64_t done = 0; done < steps(); done += std::ssize(starts)) {
      const std::int64_t count = std::min(std::ssize(starts), steps() - done);
      for (std::int64_t i = 0; i < count; ++i) starts[i] = start_of(done + i) / 2;
      multiply({weights, depth_ / 2, side, std::span(starts).first(count)}, {panel + done * 16 * side, side},
               {reinterpret_cast<float*>(sums), side}, height, done > 0, later);
    }
  }
};
#endif

template <class Gemm>
Launcher launcher_of(const Shape& result, std::int64_t depth, std::int64_t threads) {
  return [gemm = Gemm(result[0], result[1], depth, threads)](const Task& task, Addresses addresses) {
    return gemm.bind(task, addresses);
  };
}

}  // namespace

NodeId lower_integer_linear(Lowering& out, const Node& node) {
  const std::int64_t depth = std::max<std::int64_t>(vector_bytes, out.graph[node.inputs[0]].shape[1]);
  NodeIds operands;
  // The kernel needs a whole vector in each row.
  for (const NodeId x : node.inputs) {
    const Shape& shape = out.graph[x].shape;
    const Window padding{.axis = shape.rank() - 1, .fill = IntegerLinear::zero_point};
    operands.push_back(out.in_memory(shape[-1] < depth ? out.slice(x, padding, depth) : x));
  }
  const double flops = 2.0 * static_cast<double>(node.shape.size()) * static_cast<double>(depth);
  auto* launcher = &launcher_of<IntegerGemm<false>>;
#if defined(__AVX512BW__)
  if (__builtin_cpu_supports("avx512vnni"))
    launcher = TiledIntegerGemm::suits(node.shape, depth) ? &launcher_of<TiledIntegerGemm>
                                                          : &launcher_of<IntegerGemm<true>>;
#endif
  return out.call({.name = "int8 gemm",
                   .launcher = launcher(node.shape, depth, threads_for(flops)),
                   .epilogue = Epilogue{},
                   .flops = flops},
                  operands, DType::i32, node.shape);
}

}  // namespace lamina::detail::cpu
