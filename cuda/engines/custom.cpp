#include "cuda/engines/custom.hpp"

#include <memory>
#include <utility>

#include "cuda/engines/engines.hpp"
#include "framework/plan/running/custom_task.hpp"

namespace lamina::detail::cuda {
namespace {

thread_local std::vector<Module>* recorded_modules = nullptr;

class Recording {
 public:
  explicit Recording(std::vector<Module>& modules) : outer_(std::exchange(recorded_modules, &modules)) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { recorded_modules = outer_; }

 private:
  std::vector<Module>* outer_;
};

}  // namespace

NodeId lower_custom(Lowering& out, const Node& node) {
  const auto job = [op = CustomTask(out.graph, node)](const Task& task) {
    return Job{"", [op, call = *task.call,
                    modules = std::make_shared<std::vector<Module>>()](const JobContext& context) {
                 const Recording recording(*modules);
                 op.bind(call, context.addresses, context.stream)();
               }};
  };
  return out.custom(node, Launcher(job));
}

std::vector<Module>* modules_of_recording() { return recorded_modules; }

}  // namespace lamina::detail::cuda
