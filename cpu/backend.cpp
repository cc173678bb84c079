#include "cpu/backend.hpp"

#include <algorithm>
#include <chrono>
#include <functional>

#include "cpu/kernels/convolution.hpp"
#include "cpu/loop_kernel.hpp"
#include "cpu/thread_pool.hpp"
#include "framework/plan/depthwise.hpp"

namespace lamina::detail::cpu {
namespace {

class HostTarget final : public Target {
 public:
  Costs costs() const override { return {.spare_work = 2048, .unroll = 9, .overlap = 0}; }

  Engine engine(const Contraction& op, DType /*result*/, const StepOptions& options) const override {
    // bf16 operands are rounded and then multiplied as floats, which gives a tensor core's products.
    Engine engine{.operands = sum_type(op), .result = sum_type(op)};
    engine.by_taps = engine.stores_padding = !options.plain && suits_taps(op.layout);
    if (op.result == Role::filter)
      engine.splits = std::clamp<std::int64_t>(op.layout.rows() / 1024, 1, thread_count());
    return engine;
  }

  std::int64_t parts(const Task& task) const override {
    const bool kept_side_suffices = task.kept() >= (task.folds_rows ? 8 * tile_capacity : 64);
    return kept_side_suffices
               ? 1
               : std::clamp<std::int64_t>(std::min(task.body.size() >> 14, task.folded()), 1, 32);
  }
};

class Sequence final : public Executable {
 public:
  Sequence(const Plan& plan, const std::vector<std::byte*>& addresses) {
    for (const Launch& launch : plan.launches) {
      starts_.push_back(kernels_.size());
      for (const Task& task : launch.tasks) {
        if (task.custom) {
          kernels_.push_back(task.custom->bind(addresses, Stream::main(Device::cpu())));
          continue;
        }
        if (!task.product) {
          kernels_.emplace_back(LoopKernel(task, addresses));
          continue;
        }
        const Product& product = *task.product;
        kernels_.emplace_back(
            [&product, first = addresses[product.operands[0]], second = addresses[product.operands[1]],
             result = addresses[product.result]] { convolve(product, first, second, result); });
      }
    }
  }

  void run(std::int64_t count) override {
    for (std::int64_t step = 0; step < count; ++step) {
      for (const std::function<void()>& kernel : kernels_) kernel();
    }
  }

  double time(int launch) override {
    constexpr int repeats = 3;
    const std::size_t end = launch + 1 < std::ssize(starts_) ? starts_[launch + 1] : kernels_.size();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) {
      for (std::size_t kernel = starts_[launch]; kernel < end; ++kernel) kernels_[kernel]();
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
  }

 private:
  std::vector<std::function<void()>> kernels_;
  /// Each launch's first kernel.
  std::vector<std::size_t> starts_;
};

class HostBackend final : public Backend {
 public:
  const Target& target() const override { return target_; }
  std::unique_ptr<Executable> compile(const Plan& plan, std::vector<std::byte*> addresses) override {
    return std::make_unique<Sequence>(plan, addresses);
  }

 private:
  HostTarget target_;
};

}  // namespace

Backend& backend() {
  static auto* const host = new HostBackend;
  return *host;
}

}  // namespace lamina::detail::cpu
