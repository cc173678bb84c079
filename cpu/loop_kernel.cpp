#include "cpu/loop_kernel.hpp"

#include <algorithm>

#include <lamina/core/threads.hpp>

#include "cpu/level.hpp"
#include "cpu/windows.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {

std::int64_t worthwhile_items(const Program& body) {
  constexpr std::int64_t least_instructions = 1 << 15;
  return std::clamp<std::int64_t>(body.size() * (std::ssize(body.code) + 2) / least_instructions, 1,
                                  4 * cpu_threads());
}

LoopKernel::LoopKernel(const Task& task, std::span<std::byte* const> addresses)
    : task_(&task), body_(task.body, addresses), finish_(task.finish, addresses) {
  for (const auto& [combine, value] : task.body.accumulations)
    reducers_.push_back(kernels().reducer_op(combine, task.body.code[value].dtype));
  const std::int64_t wanted = divide_up(worthwhile_items(task.body), std::max<std::int64_t>(1, task.parts));
  if (!task.accumulates()) {
    pieces_ = std::min(wanted, body_.tiling().tile_count());
  } else if (!task.reduces_rows) {
    pieces_ = std::clamp(wanted, divide_up(task.kept(), tile_capacity), task.kept());
  } else if (task.kept() > tile_capacity) {
    pieces_ = body_.tiling().tile_count() / task.reduced();
  }
}

void LoopKernel::run(std::int64_t item) const {
  const std::int64_t part = item / pieces_;
  const std::int64_t piece = item % pieces_;
  if (!task_->accumulates()) {
    const Range tiles = Range::piece(piece, pieces_, body_.tiling().tile_count());
    return Runner(*this).run(body_.tiling().tile_start(tiles.first), body_.tiling().tile_start(tiles.end()));
  }
  const std::int64_t width = task_->body.columns();
  const Range reduced = Range::piece(part, task_->parts, task_->reduced());
  Range kept = Range::piece(piece, pieces_, task_->kept());
  if (task_->reduces_rows && pieces_ > 1)
    kept = {body_.tiling().tile_start(piece),
            body_.tiling().tile_start(piece + 1) - body_.tiling().tile_start(piece)};
  const auto [rows, columns] = task_->reduces_rows ? std::pair(reduced, kept) : std::pair(kept, reduced);
  const Runner runner(*this, rows.first);
  if (columns.count == width) runner.run(rows.first * width, rows.end() * width);
  for (std::int64_t row = rows.first; columns.count < width && row < rows.end(); ++row)
    runner.run(row * width + columns.first, row * width + columns.end());
  runner.finish(part, kept.first, kept.count);
}

LoopKernel::Runner::Runner(const LoopKernel& kernel, std::int64_t first_row)
    : kernel_(&kernel), first_row_(first_row) {
  thread_local std::vector<Tile> tiles;
  thread_local std::vector<std::byte*> values;
  const std::size_t count = kernel.reducers_.size();
  tiles.resize(
      std::max(tiles.size(), count + std::max(kernel.body_.tiles_needed(), kernel.finish_.tiles_needed())));
  values.resize(std::max<std::size_t>(
      {values.size(), std::size_t(kernel.body_.registers()), std::size_t(kernel.finish_.registers())}));
  accumulators_ = tiles.data();
  frame_ = {accumulators_ + count, values.data()};
  const Program& body = kernel.task_->body;
  for (Tile* accumulators = accumulators_; const auto& [combine, value] : body.accumulations) {
    const DType dtype = body.code[value].dtype;
    kernels().fill(*accumulators++, Reduction{combine, 0}.identity(dtype),
                   is_real(dtype) ? DType::f64 : DType::i64, tile_capacity);
  }
  kernel.body_.prepare(frame_);
}

void LoopKernel::Runner::run(std::int64_t first, std::int64_t end, std::byte* given) const {
  const Task& task = *kernel_->task_;
  const std::int64_t width = task.body.columns();
  for (std::int64_t at = first; at < end;) {
    const int count = kernel_->body_.run(frame_, at, end, &given, first);
    for (std::size_t i = 0; i < kernel_->reducers_.size(); ++i) {
      const Reducer& reducer = kernel_->reducers_[i];
      const std::byte* values = kernel_->body_.accumulated(frame_, i);
      if (task.reduces_rows) {
        reducer.each(accumulators_[i], values, count);
        continue;
      }
      auto row = static_cast<int>(at / width - first_row_);
      for (std::int64_t done = 0, room = width - at % width; done < count; done += std::exchange(room, width))
        reducer.all(accumulators_[i], row++, values, static_cast<int>(done),
                    static_cast<int>(std::min(room, count - done)));
    }
    at += count;
  }
}

void LoopKernel::Runner::finish(std::int64_t part, std::int64_t first, std::int64_t count) const {
  const Task& task = *kernel_->task_;
  if (!task.accumulates()) return;
  std::array<std::byte*, most_members> given{};
  const bool whole_rows = task.reduces_rows && count == task.kept();
  for (std::size_t i = 0; i < kernel_->reducers_.size(); ++i) {
    kernel_->reducers_[i].finish(accumulators_[i], static_cast<int>(count),
                                 whole_rows ? kernel_->body_.tiling().tile_size() : static_cast<int>(count));
    given.at(i) = accumulators_[i].as();
  }
  kernel_->finish_.prepare(frame_);
  const std::int64_t start = part * task.kept() + first;
  for (std::int64_t at = start; at < start + count;)
    at += kernel_->finish_.run(frame_, at, start + count, given.data(), start);
}

}  // namespace lamina::detail::cpu
