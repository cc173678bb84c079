#pragma once

#include <sstream>

#include "bench/workloads.hpp"
#include "framework/graph/trace.hpp"
#include "framework/plan/backend.hpp"
#include "tests/support.hpp"

namespace lamina::test {

struct PlanFigures {
  long long launches = 0;
  long long bytes = 0;
  long long arena = 0;
};

/// From the last line of a plan's description.
inline PlanFigures figures_of(const std::string& description) {
  PlanFigures figures;
  std::istringstream line(description.substr(description.rfind('\n', description.size() - 2)));
  std::string word;
  line >> figures.launches >> word >> word >> figures.bytes;
  while (line >> word && word != "of") {
  }
  EXPECT_TRUE(line >> figures.arena) << description;
  return figures;
}

/// One training step of `model` on labelled bytes or tokens, from the batch's gather to the update.
inline detail::Graph training_graph(const Model& model, const UpdateRule& rule, std::int64_t batch) {
  const Input input = model.inputs()[0];
  const Shape samples = input.shape.inserted(0, 2 * batch + 1);
  const Dataset data(Tensor::empty(samples, DType::u8),
                     Tensor::empty(input.indices ? samples : Shape{samples[0]}, DType::i32));
  Batches batches(data, {.batch = batch, .device = model.device()});
  Optimizer optimizer(rule, model);
  detail::Trace trace;
  const std::vector<Value> fields = batches.next();
  const Value loss =
      cross_entropy(model(input.indices ? fields[0] : fields[0] / 64.0 - 2.0), fields[1], {.axis = -1});
  optimizer.minimize(loss);
  return trace.finish({loss});
}

/// What a step of the benchmark may take, in megabytes.
struct Budget {
  const char* workload;
  int launches;
  double moved;
  double arena;
};

/// The plan must be within the budget, but not so far that it could grow unnoticed. Unfused, it must fail.
inline void expect_within(const Budget& budget, double slack, Precision precision,
                          const detail::Target& target) {
  const networks::Workload& work = networks::workloads.at(budget.workload);
  const Model model = work.build({.device = Device::cpu(), .precision = precision});
  const detail::Graph graph = training_graph(model, work.rule, work.batch);
  const PlanFigures fused = figures_of(describe(make_plan(graph, target, {})));
  EXPECT_NEAR(fused.launches, budget.launches, slack * budget.launches);
  EXPECT_NEAR(fused.bytes / 1e6, budget.moved, slack * budget.moved);
  EXPECT_NEAR(fused.arena / 1e6, budget.arena, slack * budget.arena);
  const PlanFigures plain = figures_of(describe(make_plan(graph, target, {.plain = true})));
  EXPECT_GT(plain.launches, 2 * budget.launches);
  EXPECT_GT(plain.bytes / 1e6, 2 * budget.moved);
}

}  // namespace lamina::test
