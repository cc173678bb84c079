#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "framework/plan/plan.hpp"

namespace lamina::detail {
namespace {

/// What the task computes from its data, each function once. Arithmetic on indices is left out.
std::vector<std::string> fused_functions(const Task& task) {
  std::vector<std::string> names;
  const auto note = [&](const std::string& name) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for (const Program* program : {&task.body, &task.finish}) {
    std::vector<bool> from_data;
    for (const Instruction& instruction : program->code) {
      const auto is_data = [&](Register x) { return x != none && from_data[x]; };
      from_data.push_back(instruction.kind == Instruction::Kind::load ||
                          instruction.kind == Instruction::Kind::given ||
                          std::ranges::any_of(instruction.arguments, is_data));
      if (instruction.kind == Instruction::Kind::apply && from_data.back())
        note(info(instruction.function).name);
    }
    for (const auto& [combine, value] : program->accumulations)
      note(combine == Fn::add ? "sum" : combine == Fn::maximum ? "amax" : "amin");
  }
  return names;
}

/// Its lines but for the heading, set off from the step's own.
std::string describe_body(const ScanPlan& scan) {
  std::istringstream lines(describe(scan.body));
  std::string line;
  std::getline(lines, line);
  std::string text =
      fmt::format("       | in each of {}{} turns:\n", scan.is_dynamic() ? "up to " : "", scan.turns);
  while (std::getline(lines, line)) text += "       | " + line + '\n';
  return text;
}

}  // namespace

std::string describe(const Plan& plan) {
  std::string text =
      fmt::format("{:>6} {:<24} {:<8} {:>12}  kernel: what it fused\n", "launch", "layer", "pass", "bytes");
  int launches = 0;
  std::int64_t total = 0;
  for (const Launch& launch : plan.launches) {
    if (launch.tasks[0].is_join()) continue;
    for (const Task& task : launch.tasks) {
      const std::int64_t bytes = bytes_moved(task, plan.slots);
      const std::vector<std::string> fused = fused_functions(task);
      total += bytes;
      text += fmt::format("{:>6} {:<24} {:<8} {:>12}  {}{}{}\n", launches,
                          task.origin.layer.empty() ? "(step)" : task.origin.layer,
                          task.origin.phase == Phase::backward ? "backward" : "forward", bytes,
                          task.call            ? task.call->config->name
                          : task.accumulates() ? "reduction"
                                               : "map",
                          fused.empty() ? "" : ": ", fmt::join(fused, " "));
      if (const ScanPlan* scan = task.call ? task.call->config->scan.get() : nullptr)
        text += describe_body(*scan);
    }
    ++launches;
  }
  return text + fmt::format("{} launches move {} bytes, in an arena of {} bytes\n", launches, total,
                            plan.arena_bytes);
}

}  // namespace lamina::detail
