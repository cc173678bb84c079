#include "cpu/backend.hpp"

#include <algorithm>
#include <chrono>
#include <functional>

#include "cpu/kernels/convolution.hpp"
#include "cpu/loop_kernel.hpp"
#include "cpu/thread_pool.hpp"
#include "framework/core/bytes.hpp"

namespace lamina::detail::cpu {
namespace {

class HostTarget final : public Target {
 public:
  Costs costs() const override { return {.spare_work = 2048, .unroll = 9, .overlap = 0}; }

  Engine engine(const Contraction& op, DType /*result*/, const StepOptions& options) const override {
    return convolution_engine(op, options.plain);
  }

  std::int64_t parts(const Task& task) const override {
    const std::int64_t pieces = task.reduces_rows ? divide_up(task.kept(), tile_capacity) : task.kept();
    const std::int64_t most = task.reduces_rows ? task.reduced() / 16 : task.reduced() / tile_capacity;
    return std::max<std::int64_t>(1, std::min(worthwhile_items(task.body) / pieces, most));
  }
};

/// Independent loops, whose items the threads share out together.
class Loops {
 public:
  void add(LoopKernel kernel) {
    for (std::int64_t item = 0; item < kernel.items(); ++item) {
      // Sorted by how far through its kernel each is, a thread keeps to the same part of every tensor.
      items_.push_back(
          {(static_cast<double>(item) + 0.5) / static_cast<double>(kernel.items()), kernels_.size(), item});
    }
    std::ranges::stable_sort(items_, {}, &Item::progress);
    kernels_.push_back(std::move(kernel));
  }
  void operator()() const {
    parallel_for(std::ssize(items_),
                 [&](std::int64_t at) { kernels_[items_[at].kernel].run(items_[at].number); });
  }

 private:
  struct Item {
    double progress;
    std::size_t kernel;
    std::int64_t number;
  };
  std::vector<LoopKernel> kernels_;
  std::vector<Item> items_;
};

std::function<void()> kernel_of(const Launch& launch, std::span<std::byte* const> addresses) {
  const Task& first = launch.tasks.front();
  if (first.custom) return first.custom->bind(addresses, Stream::main(Device::cpu()));
  if (first.product) return convolution_kernel(first, addresses);
  std::vector<Loops> stages;
  for (std::size_t stage = 0; const Task& task : launch.tasks) {
    stage = task.continues ? stage + 1 : 0;
    if (stage == stages.size()) stages.emplace_back();
    stages[stage].add(LoopKernel(task, addresses));
  }
  return [stages = std::move(stages)] {
    for (const Loops& stage : stages) stage();
  };
}

class Sequence final : public Executable {
 public:
  Sequence(const Plan& plan, const std::vector<std::byte*>& addresses) {
    for (const Launch& launch : plan.launches) launches_.push_back(kernel_of(launch, addresses));
  }

  void run(std::int64_t count) override {
    for (std::int64_t step = 0; step < count; ++step) {
      for (const std::function<void()>& launch : launches_) launch();
    }
  }

  double time(int launch) override {
    constexpr int repeats = 3;
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) launches_[launch]();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
  }

 private:
  std::vector<std::function<void()>> launches_;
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
