#pragma once

#include "cuda/hardware.hpp"
#include "framework/plan/backend.hpp"

namespace lamina::detail::cuda {

class GpuTarget final : public Target {
 public:
  explicit GpuTarget(const Hardware& hardware) : hardware_(hardware) {}

  Costs costs() const override;
  bool has_kernel(const Graph& graph, const Node& composite) const override;
  NodeId lower(Lowering& out, const Node& node) const override;
  std::int64_t parts(const Task& task) const override;
  bool can_chain(const std::vector<const Task*>& tasks, const std::vector<Slot>& slots) const override;
  bool holds_whole_rows(const Task& task) const override;

 private:
  Hardware hardware_;
};

}  // namespace lamina::detail::cuda
