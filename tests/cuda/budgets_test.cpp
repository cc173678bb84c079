// The benchmark's plans for an H100, and the dump of their kernels. None of this needs a GPU.

#include <cstdlib>
#include <fstream>
#include <numeric>

#include "cuda/codegen/job.hpp"
#include "tests/cuda/plans.hpp"

namespace lamina::test::budgets_test {
namespace {

const bool added = [] {
  const std::vector<Budget> budgets{
      {"mlp", 11, 8.95, 0.88},       {"lenet", 21, 20.11, 7.15},      {"mnist-cnn", 18, 160.8, 45},
      {"resnet20", 149, 809.7, 131}, {"resnet9", 73, 4384, 791},      {"resnet18", 153, 4686, 695},
      {"odd-cnn", 33, 106.1, 36.8},  {"vgg", 36, 959.1, 241},         {"wide-mlp", 19, 465.9, 67.5},
      {"mobilenet", 221, 1735, 242}, {"transformer", 103, 1236, 194}, {"wide-transformer", 153, 9855, 1491}};
  for (const Budget& budget : budgets) {
    add_test("GpuBudget", budget.workload,
             [=] { expect_within(budget, 0.01, Precision::bf16, detail::cuda::GpuTarget(hopper)); });
  }
  return true;
}();

TEST(GpuBudget, RecomputedBlocksNeedLessThanHalfOfTheArena) {
  const auto arena = [](const auto& block) {
    const Model model(input<int>(512) | embedding(96, 256) | repeat(12, block) | linear(96),
                      {.device = Device::cpu(), .precision = Precision::bf16});
    return training_plan(model, AdamW{}, 32, hopper).arena_bytes;
  };
  const auto block =
      transformer_block(4, {.hidden = 1024, .dropout = 0.1, .norm_first = true, .causal = true});
  EXPECT_LT(2 * arena(recomputed(block)), arena(block));
}

TEST(Dump, HasTheSourceOfEachLaunch) {
  const TemporaryFolder folder;
  const Model model(input(8) | linear(4), {.device = Device::cpu(), .precision = Precision::bf16});
  const detail::Plan plan = training_plan(model, Sgd{}, 16, hopper);
  const auto dump_to = [&](const std::filesystem::path& path) {
    setenv("LAMINA_DUMP_CUDA", path.c_str(), 1);
    const std::shared_ptr<void> unset(nullptr, [](void*) { unsetenv("LAMINA_DUMP_CUDA"); });
    return make_jobs(plan, hopper);
  };
  const std::vector<detail::cuda::Job> jobs = dump_to(folder.path());
  const std::filesystem::path own = std::filesystem::directory_iterator(folder.path())->path();
  const auto text = [&](const std::string& name) {
    return (std::ostringstream() << std::ifstream(own / name).rdbuf()).str();
  };
  EXPECT_EQ(text("plan.txt"), describe(plan));
  EXPECT_NE(text("cuda/kernels/loops.cuh"), "");
  for (std::size_t at = 0; at < jobs.size(); ++at)
    EXPECT_EQ(text(std::to_string(at) + ".cu"), jobs[at].source);
  EXPECT_TRUE(throws([&] { dump_to(own / "plan.txt"); }, {"LAMINA_DUMP_CUDA", "plan.txt"}));
}

TEST(Kernels, ADeepModelCompilesEachDistinctLayerOnce) {
  const auto distinct_kernels = [](int blocks) {
    const Model model(input<int>(64) | embedding(96, 128) |
                          repeat(blocks, transformer_block(4, {.dropout = 0.1})) | linear(96),
                      {.device = Device::cpu(), .precision = Precision::bf16});
    std::set<std::string> sources;
    for (const detail::cuda::Job& job : make_jobs(training_plan(model, AdamW{}, 32, hopper), hopper))
      sources.insert(job.source);
    return sources.size();
  };
  // Launches that pack many small kernels can differ, but 42 more blocks add far fewer than one each.
  EXPECT_LT(distinct_kernels(48), distinct_kernels(6) + 10);
}

TEST(Kernels, ThatDifferOnlyInAnOffsetShareTheirCode) {
  const auto source_bytes = [](int count) {
    detail::Trace trace;
    const Value x = Variable(Tensor::empty({16, count, 64}, DType::f32));
    std::vector<Value> parts;
    for (int at = count - 1; at >= 0; --at) parts.push_back(sin(select(x, 1, at)));
    std::set<std::string> sources;
    for (const detail::cuda::Job& job :
         make_jobs(make_plan(trace.finish({stack(parts, 0)}), detail::cuda::GpuTarget(hopper), {}), hopper))
      sources.insert(job.source);
    return std::accumulate(sources.begin(), sources.end(), std::string()).size();
  };
  EXPECT_LT(source_bytes(1000), 3 * source_bytes(50));
}

}  // namespace
}  // namespace lamina::test::budgets_test
