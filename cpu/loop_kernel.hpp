#pragma once

#include "cpu/tiled_program.hpp"
#include "framework/plan/plan.hpp"

namespace lamina::detail::cpu {

/// A task without a product: a map or a reduction, spread over the threads.
class LoopKernel {
 public:
  LoopKernel(const Task& task, std::span<std::byte* const> addresses);
  void operator()() const;

 private:
  void map(std::int64_t first, std::int64_t end) const;
  void reduce(std::int64_t part, std::int64_t first_kept, int kept) const;

  const Task* task_;
  TiledProgram body_;
  TiledProgram finish_;
  std::vector<Fold> folds_;
};

}  // namespace lamina::detail::cpu
