#pragma once

#include "cuda/hardware.hpp"
#include "framework/plan/backend.hpp"

namespace lamina::detail::cuda {

class GpuTarget final : public Target {
 public:
  explicit GpuTarget(const Hardware& hardware) : hardware_(hardware) {}

  Costs costs() const override;
  Engine engine(const Contraction& op, DType result, const StepOptions& options) const override;
  bool has_kernel(const Attention& pass) const override;
  std::int64_t parts(const Task& task) const override;

 private:
  Hardware hardware_;
};

}  // namespace lamina::detail::cuda
