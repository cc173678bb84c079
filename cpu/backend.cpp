#include "cpu/backend.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>

#include "cpu/level.hpp"
#include "cpu/loop_kernel.hpp"
#include "cpu/thread_pool.hpp"
#include "framework/core/bytes.hpp"
#include "framework/plan/running/custom_task.hpp"

namespace lamina::detail::cpu {
namespace {

class HostTarget final : public Target {
 public:
  Costs costs() const override {
    return {.launch_bytes = 400,
            .instructions_per_byte = 5,
            // The interpreter works out the guards and the indices for every element.
            .fold_instructions = 12,
            .most_shared_bytes = 1 << 20,
            .unroll = 9,
            .overlap = 0,
            // Its guards make the interpreter load elements one by one.
            .fused_parts = 1};
  }

  bool has_kernel(const Graph& /*graph*/, const Node& composite) const override {
    const Composite::Name& name = composite.as<Composite>().name;
    return std::holds_alternative<Attention>(name) || std::holds_alternative<IntegerLinear>(name);
  }

  NodeId lower(Lowering& out, const Node& node) const override {
    switch (node.op) {
      case Op::composite:
        return std::holds_alternative<Attention>(node.as<Composite>().name)
                   ? kernels().lower_attention(out, node)
                   : kernels().lower_integer_linear(out, node);
      case Op::contract: return kernels().lower_contraction(out, node);
      case Op::matmul: return kernels().lower_matmul(out, node);
      case Op::scatter: return lower_scatter(out, node, kernels().scatter_launcher);
      case Op::sort: {
        const Node& keys = out.graph[node.inputs[0]];
        return out.call({"sort", kernels().sort_launcher(node.as<Sort>(), keys.shape, keys.dtype)},
                        {out.in_memory(node.inputs[0])}, node.dtype, node.shape);
      }
      default:
        return out.custom(node,
                          Launcher([op = CustomTask(out.graph, node)](const Task& task, Addresses addresses) {
                            return op.bind(*task.call, addresses, Stream::main(Device::cpu()));
                          }));
    }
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
  explicit Loops(std::vector<LoopKernel> kernels) : kernels_(std::move(kernels)) {
    for (std::size_t kernel = 0; kernel < kernels_.size(); ++kernel) {
      const std::int64_t count = kernels_[kernel].items();
      for (std::int64_t item = 0; item < count; ++item)
        items_.push_back({(static_cast<double>(item) + 0.5) / static_cast<double>(count), kernel, item});
    }
    // Sorted by how far through its kernel each is, a thread keeps to the same part of every tensor.
    std::ranges::stable_sort(items_, {}, &Item::progress);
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

std::function<void()> scan_kernel(const Call& call, Addresses addresses);

std::function<void()> kernel_of(const Launch& launch, Addresses addresses) {
  const Task& first = launch.tasks.front();
  if (first.call && first.call->config->scan) return scan_kernel(*first.call, addresses);
  if (first.call) return std::any_cast<const Launcher&>(first.call->config->launcher)(first, addresses);
  if (first.is_join()) return [] {};
  std::vector<std::vector<LoopKernel>> kernels;
  for (std::size_t stage = 0; const Task& task : launch.tasks) {
    stage = task.continues ? stage + 1 : 0;
    if (stage == kernels.size()) kernels.emplace_back().reserve(launch.tasks.size());
    kernels[stage].emplace_back(task, addresses);
  }
  std::vector<Loops> stages;
  stages.reserve(kernels.size());
  for (std::vector<LoopKernel>& stage : kernels) stages.emplace_back(std::move(stage));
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

/// The body's kernels are bound to fixed addresses, so each turn's entries are copied in and out.
std::function<void()> scan_kernel(const Call& call, Addresses addresses) {
  const ScanPlan& scan = *call.config->scan;
  const std::vector<std::byte*> inner = scan.addresses(call, addresses);
  return [&call, &scan, inner, outer = std::vector(addresses.begin(), addresses.end()),
          moves = scan.moves(call), stop = scan.stop(), body = std::make_shared<Sequence>(scan.body, inner)] {
    std::memset(outer[call.workspace], 0, scan.body.padded_bytes);
    for (int at = 0; at < std::ssize(scan.results); ++at) {
      std::byte* const result = outer[call.results[1 + at]];
      if (at < scan.carries) std::memcpy(result, outer[call.operands[at]], scan.results[at].bytes());
      if (at >= scan.carries && (scan.count || stop != none))
        std::memset(result, 0, scan.results[at].bytes());
    }
    const std::int64_t turns =
        scan.count ? *reinterpret_cast<const std::int32_t*>(outer[call.operands[*scan.count]]) : scan.turns;
    for (std::int64_t turn = 0; turn < turns; ++turn) {
      const std::int64_t position = scan.reverse ? turns - 1 - turn : turn;
      for (const auto& [entry, all, bytes, is_input] : moves) {
        if (is_input) std::memcpy(inner[entry], outer[all] + position * bytes, bytes);
      }
      body->run(1);
      for (const auto& [entry, all, bytes, is_input] : moves) {
        if (!is_input) std::memcpy(outer[all] + position * bytes, inner[entry], bytes);
      }
      if (stop != none && *inner[stop] != std::byte{0}) break;
    }
  };
}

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
