#include "cpu/loop_kernel.hpp"

#include <algorithm>

#include "cpu/thread_pool.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {
namespace {

/// Elements that are worth waking a thread for.
constexpr std::int64_t least_share = 8192;

Tile* thread_tiles(std::size_t count) {
  thread_local std::vector<Tile> tiles;
  if (tiles.size() < count) tiles.resize(count);
  return tiles.data();
}

/// How many of `count` things, each `size` elements, one thread takes at a time.
std::int64_t share_of(std::int64_t count, std::int64_t size) {
  return std::max(divide_up(least_share, size), divide_up(count, std::int64_t{4} * thread_count()));
}

}  // namespace

LoopKernel::LoopKernel(const Task& task, std::span<std::byte* const> addresses)
    : task_(&task),
      body_(task.body, addresses, task.body.row_loops),
      finish_(task.finish, addresses, task.finish.loops()) {
  for (const auto& [combine, value] : task.body.accumulations)
    folds_.push_back(fold_op(combine, task.body.code[value].dtype));
}

void LoopKernel::operator()() const {
  const int tile = body_.tile_size();
  if (!task_->accumulates()) {
    const std::int64_t size = task_->body.size();
    const std::int64_t share = share_of(divide_up(size, tile), tile) * tile;
    parallel_for(divide_up(size, share),
                 [&](std::int64_t item) { map(item * share, std::min(size, (item + 1) * share)); });
    return;
  }
  const std::int64_t kept = task_->kept();
  const std::int64_t share =
      task_->folds_rows ? tile : std::min<std::int64_t>(tile_capacity, share_of(kept, task_->folded()));
  const std::int64_t shares = divide_up(kept, share);
  parallel_for(task_->parts * shares, [&](std::int64_t item) {
    const std::int64_t first = item % shares * share;
    reduce(item / shares, first, static_cast<int>(std::min(share, kept - first)));
  });
}

void LoopKernel::map(std::int64_t first, std::int64_t end) const {
  Tile* tiles = thread_tiles(body_.tiles_needed());
  body_.prepare(tiles);
  for (; first < end; first += body_.tile_size()) {
    body_.run(tiles, first, static_cast<int>(std::min<std::int64_t>(body_.tile_size(), end - first)));
  }
}

void LoopKernel::reduce(std::int64_t part, std::int64_t first_kept, int kept) const {
  const Program& program = task_->body;
  const std::size_t count = folds_.size();
  Tile* totals = thread_tiles(count + std::max(body_.tiles_needed(), finish_.tiles_needed()));
  Tile* tiles = totals + count;
  for (std::size_t i = 0; i < count; ++i) {
    const DType dtype = program.code[program.accumulations[i].value].dtype;
    fill(totals[i], Reduction{program.accumulations[i].combine, 0}.identity(dtype),
         is_real(dtype) ? DType::f64 : DType::i64);
  }
  body_.prepare(tiles);

  const int tile = body_.tile_size();
  const std::int64_t columns = program.columns();
  const auto sweep = [&](std::int64_t first, std::int64_t end) {
    for (; first < end; first += tile) {
      const int length = static_cast<int>(std::min<std::int64_t>(tile, end - first));
      body_.run(tiles, first, length);
      for (std::size_t i = 0; i < count; ++i) {
        Tile& values = tiles[body_.tile_of(program.accumulations[i].value)];
        if (task_->folds_rows) {
          folds_[i].each(totals[i], values, length);
          continue;
        }
        for (int done = 0; done < length;) {
          const int stretch =
              static_cast<int>(std::min<std::int64_t>(length - done, columns - (first + done) % columns));
          folds_[i].all(totals[i], static_cast<int>((first + done) / columns - first_kept), values, done,
                        stretch);
          done += stretch;
        }
      }
    }
  };

  const std::int64_t piece = round_up(divide_up(task_->folded(), task_->parts), task_->folds_rows ? 1 : tile);
  const std::int64_t begin = std::min(task_->folded(), part * piece);
  const std::int64_t end = std::min(task_->folded(), begin + piece);
  const auto [top, bottom, left, right] = task_->folds_rows
                                              ? std::array{begin, end, first_kept, first_kept + kept}
                                              : std::array{first_kept, first_kept + kept, begin, end};
  const bool whole_rows = right - left == columns;
  if (whole_rows) sweep(top * columns, bottom * columns);
  for (std::int64_t row = top; !whole_rows && row < bottom; ++row)
    sweep(row * columns + left, row * columns + right);

  finish_.prepare(tiles);
  for (std::size_t i = 0; i < count; ++i) {
    folds_[i].finish(tiles[TiledProgram::given_tile(static_cast<int>(i))], totals[i], kept,
                     task_->folds_rows && whole_rows ? tile : kept);
  }
  finish_.run(tiles, part * task_->kept() + first_kept, kept);
}

}  // namespace lamina::detail::cpu
