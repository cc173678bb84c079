// What the GPU's plans do only for large tensors. Each must be chosen, and give the plain mode's results.

#include "tests/cuda/compiles.hpp"

namespace lamina::test::large_steps_test {
namespace {

using Values = std::vector<Value>;

struct Case {
  std::string name;
  std::vector<Shape> inputs;
  std::function<Values(const Values&)> function;
  std::function<bool(const detail::Plan&)> is_chosen;
  double tolerance = 0;
};

template <class Predicate>
std::int64_t count_tasks(const detail::Plan& plan, Predicate predicate) {
  std::int64_t count = 0;
  for (const detail::Launch& launch : plan.launches) count += std::ranges::count_if(launch.tasks, predicate);
  return count;
}

Case norm_case(std::int64_t rows, std::int64_t width) {
  const auto function = [](const Values& in) {
    const Value centred = in[0] - mean(in[0], 1, true);
    const Value y = centred * rsqrt(mean(square(centred), 1, true) + 1e-5) * in[1];
    return gradients(sum(y * in[2]), {in[0], in[1]});
  };
  const auto ends_a_chain = [](const detail::Task& task) { return task.continues && task.reduces_rows; };
  return {"ANormsGradientsShareAKernel" + std::to_string(width),
          {{rows, width}, {width}, {rows, width}},
          function,
          [=](const detail::Plan& plan) { return count_tasks(plan, ends_a_chain) == 1; },
          tolerance_of(Precision::f32)};
}

/// Small integers, so that every sum is exact. `widths` are the input's and each layer's.
Case chain_case(std::int64_t rows, const std::vector<std::int64_t>& widths, bool biased,
                std::int64_t least_chained) {
  std::vector<Shape> inputs{{rows, widths[0]}};
  for (std::size_t at = 1; at < widths.size(); ++at)
    inputs.insert(inputs.end(), {{widths[at], widths[at - 1]}, {widths[at]}});
  const auto function = [=](const Values& in) {
    detail::Trace::current().precision = Precision::bf16;
    Values sources;
    for (const Value each : in)
      sources.push_back(cast(each > 0.8, DType::f32) - cast(each < -0.8, DType::f32));
    Value x = sources[0];
    for (std::size_t at = 1; at < in.size(); at += 2) {
      x = linear(at > 1 ? relu(x) : x, sources[at]);
      if (biased) x = cast(x + sources[at + 1], DType::bf16);
    }
    const Value wide = cast(x, DType::f32);
    Values found = gradients(sum(wide * (cast(wide > 1, DType::f32) - cast(wide < 0, DType::f32))), sources);
    found.push_back(x);
    return found;
  };
  const auto is_chained = [](const detail::Task& task) { return task.continues && task.chains(); };
  return {"NarrowProductsShareAKernel" + std::to_string(rows), inputs, function,
          [=](const detail::Plan& plan) { return count_tasks(plan, is_chained) >= least_chained; }};
}

const std::vector<Case> cases{
    chain_case(40'000, {32, 64, 64, 3}, false, 8),
    chain_case(17'001, {3, 40, 21, 1}, true, 8),
    chain_case(20'480, {100, 128, 72, 10}, true, 3),
    norm_case(5003, 768),
    norm_case(9000, 200),
    norm_case(1100, 2048),
    {"ALossOverwritesItsOddLogits",
     {{2720, 64}, {50'257, 64}, {50'257}},
     [](const Values& in) {
       detail::Trace::current().precision = Precision::bf16;
       const Value logits = cast(linear(in[0] / 8, in[1]) + in[2], DType::bf16);
       const Value loss = cross_entropy(logits, arange(2720) * 7919 % 50'257);
       return Values{loss, gradient(loss, in[0]), gradient(loss, in[1])};
     },
     [](const detail::Plan& plan) { return plan.arena_bytes < std::int64_t{3} * 2720 * 50'257; },
     tolerance_of(Precision::bf16)},
    {"ManyNarrowTermsAddUpAsIntegers",
     {{100'000, 2}},
     [](const Values& in) {
       // Entries whose sizes are far apart, and whose terms have few digits, so that every sum is exact.
       const Value turn = arange(100'000), keys = square(turn) % 4999;
       const Value sizes = reshape(
           cast(cast(full({}, 1, DType::i64) << keys % 60, DType::f32) * 0x1p-40, DType::f32), {-1, 1});
       const Value odd = reshape(
           where(turn % 9001 == 1, HUGE_VAL, where(turn % 9001 == 2 || turn == 4998, -HUGE_VAL, 0)), {-1, 1});
       const Value terms = round(in[0] * 100) * sizes,
                   places = broadcast_to(reshape(keys, {-1, 1}), terms.shape());
       const Value sums =
           scatter_add(full({5000, 2}, 0, DType::f32), 0, places, terms + cast(odd, DType::f32));
       const Value table = full({5000, 2}, 1, DType::f32);
       return Values{sums, gradient(sum(index_select(table, 0, keys) * terms), table)};
     },
     [](const detail::Plan& plan) { return describe(plan).find("scatter totals") != std::string::npos; }},
    {"ASparseGradientIsNeverStored",
     {{300'000, 32}, {5000, 32}},
     [](const Values& in) {
       const Value rows = index_select(in[0], 0, square(arange(5000) % 3001) % 300'000);
       return Values{in[0] - gradient(sum(rows * in[1]), in[0])};
     },
     [](const detail::Plan& plan) { return plan.arena_bytes < std::int64_t{9} * 300'000 * 32; }}};

const bool added = [] {
  for (const Case& own : cases) {
    add_test("Kernels", "CompileWhere" + own.name, [=] {
      detail::Trace trace;
      Values inputs;
      for (const Shape& shape : own.inputs) inputs.emplace_back(Variable(Tensor::empty(shape, DType::f32)));
      const detail::Plan plan =
          make_plan(trace.finish(own.function(inputs)), detail::cuda::GpuTarget(hopper), {});
      EXPECT_TRUE(own.is_chosen(plan)) << describe(plan);
      expect_compiles(plan, hopper);
    });
    add_device_test("LargeSteps", own.name, [=](Device device) {
      if (!device.is_cuda()) GTEST_SKIP() << "the CPU's plans don't depend on these sizes";
      std::vector<Tensor> inputs;
      inputs.reserve(own.inputs.size());
      for (const Shape& shape : own.inputs) inputs.push_back(random_tensor(shape, inputs.size(), DType::f32));
      const Results fast = Step(own.function, {.device = device})(inputs);
      const Results plain = Step(own.function, {.device = device, .plain = true})(inputs);
      for (std::size_t i = 0; i < fast.size(); ++i) EXPECT_TRUE(near(fast[i], plain[i], own.tolerance)) << i;
    });
  }
  return true;
}();

}  // namespace
}  // namespace lamina::test::large_steps_test
