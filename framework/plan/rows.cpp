#include "framework/plan/rows.hpp"

#include <map>

namespace lamina::detail {

std::int64_t row_pitch(const Program& program, const Access& access, bool finish) {
  const int end = finish ? program.loops() : program.row_loops;
  const std::vector<Run> rows = runs_of(program, access.strides, 0, end);
  std::int64_t reach = access.offset;
  for (const Run& run : runs_of(program, access.strides, end, program.loops())) {
    if (run.stride < 0) return 0;
    reach += (run.extent - 1) * run.stride;
  }
  const bool own = rows.size() == 1 && access.dynamic == none && access.offset >= 0 && reach < rows[0].stride;
  return own ? rows[0].stride : 0;
}

bool starts_rows(const Task& task) { return task.accumulates() && !task.reduces_rows && task.parts == 1; }

std::optional<Task> continued(const std::vector<const Task*>& earlier, Task task, const Target& target) {
  const Program& first = earlier.front()->body;
  if (task.call || task.is_join() || earlier.back()->reduces_rows ||
      (task.accumulates() && !starts_rows(task) && !target.holds_whole_rows(task)))
    return std::nullopt;
  Program& body = task.body;
  while (!task.accumulates() && body.row_loops < body.loops() && body.rows() < first.rows()) ++body.row_loops;
  if (body.rows() != first.rows() || body.columns() > first.columns()) return std::nullopt;

  std::map<SlotId, std::int64_t> pitches;
  for (const Task* before : earlier) {
    for (const Program* program : {&before->body, &before->finish}) {
      for (const Store& store : program->stores)
        pitches[store.access.slot] = row_pitch(*program, store.access, program == &before->finish);
    }
  }
  for (const Program* program : {&task.body, &task.finish}) {
    for (const Instruction& load : program->code) {
      const auto written = pitches.find(load.access.slot);
      if (written == pitches.end()) continue;
      if (written->second == 0 ||
          written->second != row_pitch(*program, load.access, program == &task.finish))
        return std::nullopt;
    }
  }
  return task;
}

}  // namespace lamina::detail
