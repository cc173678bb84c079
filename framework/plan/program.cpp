#include "framework/plan/program.hpp"

namespace lamina::detail {

void Program::reorder(const std::vector<int>& order) {
  const auto rearrange = [&](Strides& values) {
    const Strides old = values;
    for (std::size_t loop = 0; loop < order.size(); ++loop) values[loop] = old[order[loop]];
  };
  rearrange(extents);
  each_access(*this, [&](Access& access) { rearrange(access.strides); });
}

void Program::split_loop(int loop, std::int64_t inner) {
  each_access(*this, [&](Access& access) {
    access.strides.insert(access.strides.begin() + loop, access.strides[loop] * inner);
  });
  extents.insert(extents.begin() + loop, std::exchange(extents[loop], inner) / inner);
  if (loop < row_loops) ++row_loops;
}

void Program::merge_loops() {
  for (int inner = loops() - 1; inner > 0; --inner) {
    bool joins = inner != row_loops;
    each_access(*this, [&](const Access& access) {
      joins = joins && access.strides[inner - 1] == access.strides[inner] * extents[inner];
    });
    if (!joins) continue;
    each_access(*this, [&](Access& access) { access.strides.erase(access.strides.begin() + inner - 1); });
    extents[inner] *= extents[inner - 1];
    extents.erase(extents.begin() + inner - 1);
    if (inner < row_loops) --row_loops;
  }
}

void Program::prune() {
  std::vector<bool> needed(code.size());
  const auto each_root = [&](auto visit) {
    for (Store& store : stores) visit(store.value), visit(store.access.dynamic), visit(store.access.guard);
    for (Accumulation& accumulation : accumulations) visit(accumulation.value);
  };
  const auto need = [&](Register value) {
    if (value != none) needed[value] = true;
  };
  each_root(need);
  for (auto at = static_cast<Register>(code.size()) - 1; at >= 0; --at) {
    if (!needed[at]) continue;
    for (const Register read : code[at].reads()) need(read);
  }

  std::vector<Register> moved(code.size(), none);
  const auto rename = [&](Register& value) { value = value == none ? none : moved[value]; };
  std::vector<Instruction> kept;
  for (std::size_t at = 0; at < code.size(); ++at) {
    if (!needed[at]) continue;
    moved[at] = static_cast<Register>(kept.size());
    Instruction& instruction = kept.emplace_back(std::move(code[at]));
    for (Register& argument : instruction.arguments) rename(argument);
    rename(instruction.access.dynamic);
    rename(instruction.access.guard);
  }
  code = std::move(kept);
  each_root(rename);
}

std::vector<Run> runs_of(const Program& program, const Strides& strides, int first_loop, int end_loop) {
  std::vector<Run> runs;
  for (int loop = first_loop; loop < end_loop; ++loop) {
    const Run run{program.extents[loop], strides[loop]};
    if (run.extent == 1) continue;
    if (!runs.empty() && runs.back().stride == run.stride * run.extent) {
      runs.back() = {runs.back().extent * run.extent, run.stride};
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

}  // namespace lamina::detail
