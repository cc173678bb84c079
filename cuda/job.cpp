#include "cuda/job.hpp"

#include "cuda/blas_job.hpp"
#include "cuda/custom_job.hpp"
#include "cuda/loop_job.hpp"

namespace lamina::detail::cuda {

Job make_job(const Launch& launch, const Hardware& hardware) {
  const Task& first = launch.tasks.front();
  if (first.custom) return custom_job(*first.custom);
  return first.product ? blas_job(*first.product) : loop_job(launch.tasks, hardware);
}

Job job_over_slots(std::string source, std::vector<SlotId> slots, const LaunchConfig& config) {
  return {std::move(source), [slots = std::move(slots), config](const JobContext& context) {
            std::vector<std::byte*> addresses;
            addresses.reserve(slots.size());
            for (const SlotId slot : slots) addresses.push_back(context.addresses[slot]);
            const std::array<const void*, 1> arguments{addresses.data()};
            LaunchConfig on_stream = config;
            on_stream.stream = context.stream;
            Function(*context.module, "run", std::array{addresses.size() * sizeof(void*)})
                .launch(on_stream, arguments.data());
          }};
}

}  // namespace lamina::detail::cuda
