// Joining and leaving a job, and making a step the job's.

#include <lamina/distributed.hpp>

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <set>

#include "distributed/division.hpp"
#include "distributed/rendezvous.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"
#include "framework/graph/trace.hpp"

namespace lamina {
namespace detail {
namespace {

using Purpose = Rendezvous::Purpose;

std::size_t fingerprint_of(const Graph& graph, std::int64_t settings) {
  const auto take = [&](auto number) { settings = fn::mix(settings, static_cast<std::int64_t>(number)); };
  for (NodeId id = 0; id < graph.size(); ++id) take(hash_of(graph[id]));
  for (const Output& output : graph.outputs) take(output.node);
  return settings;
}

/// One compiled step's rendezvous. Before its first run, every rank takes its variables from rank 0.
class StepRendezvous {
 public:
  StepRendezvous(Rendezvous& rendezvous, const Graph& graph, std::size_t fingerprint, Device device)
      : rendezvous_(&rendezvous),
        variables_(graph.variables.begin(), graph.variables.end()),
        fingerprint_(fingerprint),
        device_(device) {
    std::erase_if(variables_,
                  [](const Variable& variable) { return VariableState::of(variable).holds_samples; });
  }
  StepRendezvous(const StepRendezvous&) = delete;
  StepRendezvous& operator=(const StepRendezvous&) = delete;
  /// The other ranks need the sums that are still queued here, even if this process is about to end.
  ~StepRendezvous() {
    try {
      runtime(device_).wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA may have shut down, and the queue with it
    }
  }

  bool meet(bool says_yes) {
    constexpr std::int64_t yes = 1, is_new = 2;
    std::int64_t said = 0;
    const std::int64_t own = (says_yes ? yes : 0) | (std::exchange(has_met_, true) ? 0 : is_new);
    for (const std::int64_t value : rendezvous_->meet(Purpose::stepping, fingerprint_, own)) said |= value;
    if ((said & is_new) != 0) copy_from_rank_zero();
    return (said & yes) != 0;
  }

 private:
  void copy_from_rank_zero() const {
    for (const Variable& variable : variables_) {
      const Tensor copy = variable.tensor().to(Device::cpu());
      broadcast({address_of(copy), bytes_of(copy)}, rendezvous_->world());
      if (device_.is_cuda()) variable.tensor().copy_from(copy);
    }
  }

  Rendezvous* rendezvous_;
  std::vector<Variable> variables_;
  std::size_t fingerprint_;
  Device device_;
  bool has_met_ = false;
};

class MpiJob final : public Ranks {
 public:
  explicit MpiJob(const DistributeOptions& options)
      : options_(options), rendezvous_(*this), mpi_(&mpi_transport(*this)) {
    sync_batch_norm = options.sync_batch_norm;
    MPI_Comm_rank(rendezvous_.world(), &own);
    MPI_Comm_size(rendezvous_.world(), &count);
    survey_machine();
  }

  Meeting divide(Graph& graph, const Trace& trace, Device device) override {
    const std::size_t fingerprint =
        fingerprint_of(graph, fn::mix(options_.bucket_bytes, device.is_cuda() ? 1 : 0));
    const auto step = std::make_shared<StepRendezvous>(rendezvous_, graph, fingerprint, device);
    graph = divided(graph, trace, *this, Buckets(transport_for(device), device, options_.bucket_bytes));
    return [step](bool says_yes) { return step->meet(says_yes); };
  }

  std::int64_t largest(std::int64_t value) override {
    return std::ranges::max(rendezvous_.meet(Purpose::fitting, 0, value));
  }
  void await_file(const std::filesystem::path& path) override {
    rendezvous_.meet(Purpose::writing, hash_value(path));
  }

  /// A rank that fails leaves without a word, which makes the launcher end the others.
  void leave(int status, bool started_mpi) noexcept try {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (status != 0 || finalized != 0) return;
    std::fflush(nullptr);
    rendezvous_.meet(Purpose::leaving);
    if (started_mpi) MPI_Finalize();
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }

 private:
  void survey_machine() {
    constexpr const char* action = "finding the ranks on this machine";
    MPI_Comm machine = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(rendezvous_.world(), MPI_COMM_TYPE_SHARED, own, MPI_INFO_NULL, &machine),
              action);
    int neighbours = 0;
    MPI_Comm_rank(machine, &local);
    MPI_Comm_size(machine, &neighbours);
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof cores, &cores);
    std::vector<cpu_set_t> all(neighbours);
    check_mpi(MPI_Allgather(&cores, sizeof cores, MPI_BYTE, all.data(), sizeof cores, MPI_BYTE, machine),
              action);
    MPI_Comm_free(&machine);
    const auto overlaps = [&](cpu_set_t other) {
      CPU_AND(&other, &other, &cores);
      return CPU_COUNT(&other) > 0;
    };
    core_sharers = std::max(1, static_cast<int>(std::ranges::count_if(all, overlaps)));
  }

  Transport& transport_for(Device device) {
    if (!device.is_cuda() || !options_.nccl) return *mpi_;
    const std::scoped_lock lock(connecting_);
    if (!by_gpu_.contains(device.index())) {
      // NCCL refuses two ranks on one GPU of what it takes for one host.
      const char* const host = std::getenv("NCCL_HOSTID");
      const auto host_hash =
          static_cast<std::int64_t>(std::hash<std::string_view>{}(host != nullptr ? host : ""));
      const std::vector<std::int64_t> gpus =
          rendezvous_.meet(Purpose::connecting, 0, fn::mix(runtime(device).identity(), host_hash));
      const bool all_differ = std::set(gpus.begin(), gpus.end()).size() == gpus.size();
      by_gpu_.emplace(device.index(),
                      all_differ ? nccl_transport(*this, device, rendezvous_.world()) : nullptr);
    }
    const std::unique_ptr<Transport>& nccl = by_gpu_.at(device.index());
    return nccl ? *nccl : *mpi_;
  }

  DistributeOptions options_;
  Rendezvous rendezvous_;
  Transport* mpi_;
  std::mutex connecting_;
  std::map<int, std::unique_ptr<Transport>> by_gpu_;
};

/// False if the program had started MPI itself.
bool start_mpi() {
  int running = 0;
  int threading = 0;
  MPI_Initialized(&running);
  if (running == 0) {
    // The thread that sums shares its cores with those that compute.
    ::setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading), "starting MPI");
  }
  MPI_Query_thread(&threading);
  if (threading < MPI_THREAD_MULTIPLE) fail("distribute: MPI must be started with MPI_THREAD_MULTIPLE");
  return running == 0;
}

void silence_output() {
  std::fflush(stdout);
  const int nowhere = ::open("/dev/null", O_WRONLY | O_CLOEXEC);
  ::dup2(nowhere, STDOUT_FILENO);
  ::close(nowhere);
}

}  // namespace
}  // namespace detail

Rank distribute(const DistributeOptions& options) {
  if (detail::Ranks::current != nullptr) detail::fail("distribute: this process has joined its job already");
  if (options.bucket_bytes < 1)
    detail::fail("distribute: bucket_bytes must be positive, not {}", options.bucket_bytes);
  static const bool started_mpi = detail::start_mpi();
  auto* const job = new detail::MpiJob(options);
  detail::Ranks::current = job;
  ::on_exit([](int status, void* self) { static_cast<detail::MpiJob*>(self)->leave(status, started_mpi); },
            job);
  if (job->own != 0) detail::silence_output();
  return {job->own, job->count};
}

}  // namespace lamina
