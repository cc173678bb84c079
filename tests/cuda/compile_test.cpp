// NVRTC needs no GPU, so the kernels of whole training steps are compiled for several architectures.

#include "tests/cuda/compiles.hpp"

namespace lamina::test::compile_test {
namespace {

using detail::cuda::Hardware;
using test::expect_compiles;

void expect_compiles(const Model& model, const Hardware& hardware) {
  expect_compiles(training_plan(model, Adam{}, 48, hardware), hardware);
}

void expect_compiles(Precision precision, const Hardware& hardware) {
  const auto network = input(3, 12, 12) | conv2d(16, 3, {.padding = 1}) | batch_norm() | relu() |
                       residual(conv2d(16, 3, {.padding = 1, .groups = 2})) | max_pool2d(3, {.stride = 2}) |
                       concat(conv2d(6, 1, {.stride = 2}), conv2d(16, 3, {.groups = 16}) | conv2d(64, 1)) |
                       dropout(0.25) | flatten() | linear(40);
  expect_compiles(Model(network, {.device = Device::cpu(), .precision = precision}), hardware);
}

TEST(Kernels, AttentionAndRowsCompile) {
  const auto attend = [](Scope& self, Value x) {
    const Value heads = reshape(softmax(x, -1), {-1, 40, 2, 24});
    const Value seen = reshape(sum(x, 2) > 0, {-1, 1, 1, 40});
    return reshape(attention(heads, heads, heads, {true, seen, 0.1, self.random()}), x.shape());
  };
  const Model model(input<int>(40) | embedding(20, 48) | attend,
                    {.device = Device::cpu(), .precision = Precision::bf16});
  expect_compiles(model, ampere);
  int attentions = 0;
  int continuations = 0;
  for (const detail::Launch& launch : training_plan(model, Sgd{}, 48, hopper).launches) {
    attentions += launch.tasks[0].call && launch.tasks[0].call->config->name == "attention" ? 1 : 0;
    for (const detail::Task& task : launch.tasks) continuations += task.continues ? 1 : 0;
  }
  EXPECT_EQ(attentions, 2);
  EXPECT_GE(continuations, 3);
}

TEST(Kernels, DivisionsBitsAndInt8Compile) {
  const Model model = quantize(Model(input(1100) | linear(24), {.device = Device::cpu()}));
  detail::Trace trace;
  std::vector<Value> results{model(Variable(Tensor::empty({3, 1100}, DType::f32)), Mode::eval)};
  for (const DType dtype : {DType::u8, DType::i64, DType::bf16, DType::f16, DType::f64}) {
    const Value a = Variable(Tensor::empty({9}, dtype)), b = Variable(Tensor::empty({9}, dtype));
    results.push_back(a % b + floor_divide(a, b) +
                      (is_real(dtype) ? atan2(tan(a), b) : (a << b & a >> b) ^ (a | b)));
  }
  expect_compiles(make_plan(trace.finish(results), detail::cuda::GpuTarget(hopper), {}), hopper);
}

TEST(Kernels, ScansCompile) {
  detail::Trace trace;
  const Value x = Variable(Tensor::empty({4, 5}, DType::f32));
  const auto turn = [](const std::vector<Value>& total, const std::vector<Value>& in) {
    return Turn{{total[0] + sum(in[0])}, in, total[0] > 1};
  };
  expect_compiles(make_plan(trace.finish(scan(turn, {0}, {x}).outputs), detail::cuda::GpuTarget(turing), {}),
                  turing);
}

TEST(Kernels, SortsScattersAndMatmulsCompile) {
  for (const auto& [dtype, hardware] : {std::pair{DType::bf16, hopper}, {DType::f64, turing}}) {
    detail::Trace trace;
    const Value x = Variable(Tensor::empty({4, 5000}, dtype));
    const Value best = topk(x, 3).indices;
    const Value all = topk(x, 5000).indices;
    const Value matrices = reshape(slice(x, 1, 0, 1200), {4, 30, 40});
    const detail::Graph graph =
        trace.finish({scatter(x, 1, best, slice(x, 1, 0, 3)), scatter_add(x, 1, all, x),
                      relu(matmul(matrices, transpose(matrices, 1, 2)))});
    expect_compiles(make_plan(graph, detail::cuda::GpuTarget(hardware), {}), hardware);
  }
}

TEST(Kernels, HoppersWideEngineCompiles) {
  const Model model(input(64, 16, 16) | conv2d(64, 3) | batch_norm() | relu() |
                        conv2d(128, 3, {.stride = 2}) | global_avg_pool(),
                    {.device = Device::cpu(), .precision = Precision::bf16});
  int compiled = 0;
  for (const detail::cuda::Job& job : make_jobs(training_plan(model, Sgd{}, 256, hopper), hopper)) {
    if (job.source.find("Wgmma") == std::string::npos) continue;
    compiled += detail::cuda::compile(job.source, hopper.architecture).starts_with("\177ELF") ? 1 : 0;
  }
  EXPECT_EQ(compiled, 5);
}

TEST(Kernels, EveryEngineCompilesInF16) {
  const Model model(input(64, 16, 16) | conv2d(64, 3, {.bias = false}) | conv2d(16, 3, {.bias = false}) |
                        reshape({72, 32}) | multi_head_attention(2) | lstm(32) | flatten(),
                    {.device = Device::cpu(), .precision = Precision::f16});
  for (const Hardware& hardware : {hopper, turing}) {
    std::string names;
    for (const detail::cuda::Job& job : make_jobs(training_plan(model, Sgd{}, 128, hardware), hardware)) {
      for (const char* name : {"Wgmma", "Mma", "FlashAttention", "ResidentScan", "im2col<"}) {
        if (job.source.find(name) == std::string::npos || names.find(name) != std::string::npos) continue;
        names += name;
        const std::string ptx = detail::cuda::compile(job.source, hardware.architecture, true);
        EXPECT_EQ(ptx.find(".f16.f16") != std::string::npos, hardware.architecture == 90) << name;
        EXPECT_EQ(ptx.find(".bf16"), std::string::npos) << name;
      }
    }
    EXPECT_EQ(names, hardware.architecture == 90 ? "WgmmaMmaFlashAttentionResidentScan" : "im2col<");
  }
}

// These take the same branches of the source as one of those below, so a small network will do.
TEST(Kernels, CompileForEveryOtherArchitecture) {
  const Model model(input(8, 6, 6) | conv2d(8, 3, {.bias = false}) | flatten(),
                    {.device = Device::cpu(), .precision = Precision::bf16});
  for (const int architecture : {86, 87, 89, 100}) expect_compiles(model, {architecture, 48, 99 << 10});
  // CUDA 12.8 doesn't know these.
  for (const int architecture : {88, 103, 110, 121}) {
    if (!detail::cuda::nvrtc_refuses(architecture)) expect_compiles(model, {architecture, 48, 99 << 10});
  }
  EXPECT_FALSE(detail::cuda::nvrtc_refuses(86));
  EXPECT_TRUE(detail::cuda::nvrtc_refuses(35));
}

TEST(Kernels, CompileForTuring) { expect_compiles(Precision::bf16, turing); }
TEST(Kernels, CompileForAmpere) { expect_compiles(Precision::bf16, ampere); }
TEST(Kernels, CompileInDouble) { expect_compiles(Precision::f64, ampere); }
TEST(Kernels, CompileForHopper) { expect_compiles(Precision::bf16, hopper); }
TEST(Kernels, CompileForBlackwell) { expect_compiles(Precision::bf16, blackwell); }

}  // namespace
}  // namespace lamina::test::compile_test
