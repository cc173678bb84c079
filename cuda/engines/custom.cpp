#include "cuda/engines/custom.hpp"

#include <memory>
#include <utility>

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

Job custom_job(const CustomTask& task) {
  return {"", [task, modules = std::make_shared<std::vector<Module>>()](const JobContext& context) {
            const Recording recording(*modules);
            task.bind(context.addresses, context.stream)();
          }};
}

std::vector<Module>* modules_of_recording() { return recorded_modules; }

}  // namespace lamina::detail::cuda
