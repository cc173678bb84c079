#pragma once

#include "cpu/tiled_program.hpp"
#include "framework/plan/plan.hpp"

namespace lamina::detail::cpu {

/// A task's programs: a map or a reduction, cut into items that any thread can run.
class LoopKernel {
 public:
  LoopKernel(const Task& task, std::span<std::byte* const> addresses);

  std::int64_t items() const { return task_->parts * pieces_; }
  void run(std::int64_t item) const;
  const TiledProgram& body() const { return body_; }

  /// One thread's walk through some of the elements, with their accumulators. A thread has one at a time.
  class Runner {
   public:
    /// `first_row` is the first that it will reduce, if rows are kept.
    explicit Runner(const LoopKernel& kernel, std::int64_t first_row = 0);
    /// `given` holds the call's result, if the task is an epilogue.
    void run(std::int64_t first, std::int64_t end, std::byte* given = nullptr) const;
    /// Runs the task's finish on the accumulators, which are those of `part` from position `first` on.
    void finish(std::int64_t part, std::int64_t first, std::int64_t count) const;

   private:
    const LoopKernel* kernel_;
    std::int64_t first_row_;
    Tile* accumulators_;
    TiledProgram::Frame frame_;
  };

 private:
  const Task* task_;
  TiledProgram body_;
  TiledProgram finish_;
  std::vector<Reducer> reducers_;
  /// Pieces of a map, or of the side that a reduction keeps.
  std::int64_t pieces_ = 1;
};

/// Into how many pieces a task's elements are worth cutting, for the threads that there are.
std::int64_t worthwhile_items(const Program& body);

}  // namespace lamina::detail::cpu
