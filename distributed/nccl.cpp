#include "distributed/mpi.hpp"
#include "framework/core/fail.hpp"

#ifdef LAMINA_NCCL
#include <nccl.h>

#include "cuda/runtime/shared_library.hpp"

namespace lamina::detail {
namespace {

/// Its sums are kernels on the op's stream, and so nodes of the step's CUDA graph. The communicator is never
/// destroyed, which would hang while a graph that uses it lives.
class NcclTransport final : public Transport {
 public:
  NcclTransport(const Ranks& ranks, Device device, MPI_Comm world) {
    ncclUniqueId id{};
    if (ranks.own == 0) check(library_.get<decltype(ncclGetUniqueId)>("ncclGetUniqueId")(&id));
    broadcast(std::as_writable_bytes(std::span(&id, 1)), world);
    Stream::main(device).handle();  // NCCL takes the thread's current GPU
    check(library_.get<decltype(ncclCommInitRank)>("ncclCommInitRank")(&communicator_, ranks.count, id,
                                                                       ranks.own));
  }

  Sum start(const Bucket& bucket, const std::vector<Value>& inputs) override {
    const CustomOp op{.name = "sum over ranks", .cuda = [this, offsets = bucket.offsets](const OpCall& call) {
                        enqueue(call, offsets);
                      }};
    const Value totals = op(inputs, {bucket.size}, bucket.dtype);
    return {totals, [totals](Value /*before*/) { return totals; }};
  }

 private:
  void enqueue(const OpCall& call, const std::vector<std::int64_t>& offsets) const {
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

  void check(ncclResult_t status) const {
    if (status == ncclSuccess) return;
    fail("NCCL: {}; {}", library_.get<decltype(ncclGetErrorString)>("ncclGetErrorString")(status),
         library_.get<decltype(ncclGetLastError)>("ncclGetLastError")(communicator_));
  }

  cuda::SharedLibrary library_{"nccl", NCCL_MAJOR};
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Transport> nccl_transport(const Ranks& ranks, Device device, MPI_Comm world) {
  return std::make_unique<NcclTransport>(ranks, device, world);
}

}  // namespace lamina::detail
#else
std::unique_ptr<lamina::detail::Transport> lamina::detail::nccl_transport(const Ranks& /*ranks*/,
                                                                          Device /*device*/,
                                                                          MPI_Comm /*world*/) {
  fail("this Lamina was built without nccl.h; distribute({{.nccl = false}}) sums through MPI");
}
#endif
