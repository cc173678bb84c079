#include "distributed/mpi.hpp"
#include "framework/core/fail.hpp"

#ifdef LAMINA_NCCL
#include <nccl.h>

#include <chrono>
#include <mutex>
#include <thread>

#include "cuda/runtime/shared_library.hpp"

namespace lamina::detail {
namespace {

/// Its sums are kernels on the op's stream, and so nodes of the step's CUDA graph. The communicator is never
/// destroyed, which would hang while a graph that uses it lives.
class NcclTransport final : public Transport {
 public:
  NcclTransport(Ranks& ranks, Device device, MPI_Comm world) : ranks_(&ranks) {
    ncclUniqueId id{};
    if (ranks.own == 0) check(library_.get<decltype(ncclGetUniqueId)>("ncclGetUniqueId")(&id));
    broadcast(std::as_writable_bytes(std::span(&id, 1)), world);
    Stream::main(device).handle();  // NCCL takes the thread's current GPU
    check(library_.get<decltype(ncclCommInitRank)>("ncclCommInitRank")(&communicator_, ranks.count, id,
                                                                       ranks.own));
    std::thread([this] { watch(); }).detach();
  }

  Sum start(const Bucket& bucket, const std::vector<Value>& inputs) override {
    const CustomOp op{.name = "sum over ranks", .cuda = [this, offsets = bucket.offsets](const OpCall& call) {
                        enqueue(call, offsets);
                      }};
    const Value totals = op(inputs, {bucket.size}, bucket.dtype);
    return {totals, [totals](Value /*before*/) { return totals; }};
  }

 private:
  /// A sum that has failed never ends by itself, and so nor would a wait for the GPU.
  void watch() {
    ncclResult_t status = ncclSuccess;
    while (status == ncclSuccess || status == ncclInProgress) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      if (const ncclResult_t asked = get_async_error_(communicator_, &status); asked != ncclSuccess)
        status = asked;
    }
    // First, so that a wait which the abort ends throws.
    ranks_->lose_sum(describe(status));
    const std::scoped_lock lock(mutex_);
    abort_(communicator_);
  }

  void enqueue(const OpCall& call, const std::vector<std::int64_t>& offsets) {
    const std::scoped_lock lock(mutex_);
    ranks_->throw_if_sum_lost();
    const DType dtype = call.output_dtype();
    const bool wide = size_of(dtype) == 8;
    const ncclDataType_t type =
        is_real(dtype) ? (wide ? ncclFloat64 : ncclFloat32) : (wide ? ncclInt64 : ncclInt32);
    auto* const all_reduce = library_.get<decltype(ncclAllReduce)>("ncclAllReduce");
    // A group's sums share a kernel.
    check(library_.get<decltype(ncclGroupStart)>("ncclGroupStart")());
    with_type(dtype, [&]<class T>(T) {
      for (std::size_t part = 0; part < offsets.size(); ++part) {
        const BufferView<const T> from = call.input<T>(part);
        check(all_reduce(from.data(), call.output<T>().data() + offsets[part], from.size(), type, ncclSum,
                         communicator_, call.stream().handle()));
      }
    });
    check(library_.get<decltype(ncclGroupEnd)>("ncclGroupEnd")());
  }

  std::string describe(ncclResult_t status) const {
    return fmt::format("NCCL: {}; {}",
                       library_.get<decltype(ncclGetErrorString)>("ncclGetErrorString")(status),
                       library_.get<decltype(ncclGetLastError)>("ncclGetLastError")(communicator_));
  }
  void check(ncclResult_t status) const {
    if (status != ncclSuccess) throw Error(describe(status));
  }

  Ranks* ranks_;
  cuda::SharedLibrary library_{"nccl", NCCL_MAJOR};
  decltype(ncclCommGetAsyncError)* get_async_error_ =
      library_.get<decltype(ncclCommGetAsyncError)>("ncclCommGetAsyncError");
  decltype(ncclCommAbort)* abort_ = library_.get<decltype(ncclCommAbort)>("ncclCommAbort");
  /// Keeps the communicator from being aborted while it is in use.
  std::mutex mutex_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Transport> nccl_transport(Ranks& ranks, Device device, MPI_Comm world) {
  return std::make_unique<NcclTransport>(ranks, device, world);
}

}  // namespace lamina::detail
#else
std::unique_ptr<lamina::detail::Transport> lamina::detail::nccl_transport(Ranks& /*ranks*/, Device /*device*/,
                                                                          MPI_Comm /*world*/) {
  fail("this Lamina was built without nccl.h; distribute({{.nccl = false}}) sums through MPI");
}
#endif
