// A libnccl.so.2 for ranks that share one GPU. It sums through MPI, and ends the job at a call that breaks
// one of NCCL's rules, where the real one would hang or give wrong sums:
//  1. All ranks make the same groups of calls, in the same order, and capture them together.
//  2. In a graph, each group waits for the one before.
//  3. All ranks launch the graphs that they captured together.
//  4. A communicator isn't used after it has been aborted.

#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>
#include <vector>

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's name
  /// One for the calls and one for the GPU's work, which run side by side.
  MPI_Comm calls = MPI_COMM_NULL;
  MPI_Comm work = MPI_COMM_NULL;
  std::uint64_t groups = 0;
  unsigned long long last_capture = 0;
  cudaGraphNode_t last_node = nullptr;
  std::atomic<bool> failed = false;
  std::atomic<bool> aborted = false;
};

namespace {

struct Call {
  const void* from;
  void* to;
  std::size_t count;
  ncclDataType_t type;
  cudaStream_t stream;
  void* staged = nullptr;

  std::size_t bytes() const { return count * (type == ncclFloat64 || type == ncclInt64 ? 8 : 4); }
};

struct Group {
  ncclComm* communicator = nullptr;
  std::vector<Call> calls;
  std::uint64_t number = 0;
};

thread_local int group_depth = 0;
thread_local Group open_group;
std::atomic<bool> peer_is_lost = false;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "NCCL's rule is broken: %s\n", rule);
  std::abort();
}

void require(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

void require_agreement(MPI_Comm ranks, std::uint64_t value, const char* rule) {
  std::array largest{value, ~value};
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, largest.data(), 2, MPI_UINT64_T, MPI_MAX, ranks, &request);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  for (int done = 0; done == 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
    require(std::chrono::steady_clock::now() < deadline, rule);
  require(largest[0] == ~largest[1],
          rule);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): MPI_Test ended it
}

struct Recording {
  unsigned long long id = 0;
  std::vector<cudaGraphNode_t> latest;
};

Recording recording_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION < 13000
  require(cudaStreamGetCaptureInfo_v3(stream, &status, &id, nullptr, &nodes, &edges, &count));
#else
  require(cudaStreamGetCaptureInfo(stream, &status, &id, nullptr, &nodes, &edges, &count));
#endif
  require(status == cudaStreamCaptureStatusActive, "a step's sums are captured");
  return {id, {nodes, nodes + count}};
}

bool leads_back_to(std::vector<cudaGraphNode_t> nodes, cudaGraphNode_t earlier) {
#if CUDART_VERSION < 13000
  constexpr auto get_dependencies = cudaGraphNodeGetDependencies_v2;
#else
  constexpr auto get_dependencies = cudaGraphNodeGetDependencies;
#endif
  for (std::set<cudaGraphNode_t> seen; !nodes.empty();) {
    cudaGraphNode_t node = nodes.back();
    nodes.pop_back();
    if (node == earlier) return true;
    std::size_t count = 0;
    if (seen.insert(node).second) require(get_dependencies(node, nullptr, nullptr, &count));
    if (count == 0) continue;
    std::vector<cudaGraphEdgeData> edges(count);
    nodes.resize(nodes.size() + count);
    require(get_dependencies(node, &nodes[nodes.size() - count], edges.data(), &count));
  }
  return false;
}

void add_up(void* captured) {
  const auto& [communicator, calls, number] = *static_cast<const Group*>(captured);
  if (peer_is_lost) {
    communicator->failed = true;
    communicator->aborted.wait(false);
    return;
  }
  require_agreement(communicator->work, number, "all ranks launch the graphs that they captured together");
  for (const Call& call : calls) {
    MPI_Datatype type = call.type == ncclFloat32   ? MPI_FLOAT
                        : call.type == ncclFloat64 ? MPI_DOUBLE
                        : call.type == ncclInt32   ? MPI_INT32_T
                                                   : MPI_INT64_T;
    MPI_Allreduce(MPI_IN_PLACE, call.staged, static_cast<int>(call.count), type, MPI_SUM, communicator->work);
  }
}

/// `group` and its memory stay for the rest of the process.
void capture(Group& group) {
  ncclComm& communicator = *group.communicator;
  require(!communicator.aborted, "an aborted communicator isn't used");
  cudaStream_t stream = group.calls[0].stream;
  std::uint64_t digest = group.number = ++communicator.groups;
  for (const Call& call : group.calls) {
    require(call.stream == stream, "a group has one stream");
    digest = (digest * 1'000'003 + call.count) * 16 + call.type;
  }
  require_agreement(communicator.calls, digest, "all ranks capture the same calls together");
  const Recording before = recording_of(stream);
  require(before.id != communicator.last_capture || leads_back_to(before.latest, communicator.last_node),
          "each group waits for the one before");

  for (Call& call : group.calls) {
    require(cudaMallocHost(&call.staged, call.bytes()));
    require(cudaMemcpyAsync(call.staged, call.from, call.bytes(), cudaMemcpyDefault, stream));
  }
  require(cudaLaunchHostFunc(stream, add_up, &group));
  for (const Call& call : group.calls)
    require(cudaMemcpyAsync(call.to, call.staged, call.bytes(), cudaMemcpyDefault, stream));
  communicator.last_capture = before.id;
  communicator.last_node = recording_of(stream).latest.at(0);
}

}  // namespace

/// From now on a sum reports an error, and ends only when its communicator is aborted.
extern "C" void stand_in_lose_peer() { peer_is_lost = true; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  std::memcpy(id->internal, &now, sizeof now);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int /*count*/, ncclUniqueId id, int own) {
  *made = new ncclComm;
  for (MPI_Comm* ranks : {&(*made)->calls, &(*made)->work}) MPI_Comm_split(MPI_COMM_WORLD, 0, own, ranks);
  std::uint64_t number = 0;
  std::memcpy(&number, id.internal, sizeof number);
  require_agreement((*made)->calls, number, "all ranks join with one id");
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ++group_depth, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  require(group_depth > 0, "a group ends after it has started");
  if (--group_depth == 0 && !open_group.calls.empty()) capture(*new Group(std::exchange(open_group, {})));
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
  if (op != ncclSum) return ncclInvalidArgument;
  ncclGroupStart();
  open_group.communicator = communicator;
  open_group.calls.push_back({from, to, count, type, stream});
  return ncclGroupEnd();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* error) {
  require(!communicator->aborted, "an aborted communicator isn't used");
  *error = communicator->failed ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  require(!communicator->aborted.exchange(true), "an aborted communicator isn't used");
  communicator->aborted.notify_all();
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t error) {
  return error == ncclRemoteError ? "remote process exited" : "misuse";
}
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return "this is the stand-in"; }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
