#include "distributed/mpi.hpp"

#include <array>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "framework/core/fail.hpp"
#include "framework/core/runtime.hpp"
#include "framework/graph/trace.hpp"

namespace lamina::detail {
namespace {

/// MPI counts in ints.
constexpr std::size_t most_bytes = 1 << 30;

/// Sums one piece of host memory after another, while the step goes on.
class CommunicationThread {
 public:
  struct Request {
    std::span<std::byte> memory;
    DType dtype;
  };

  explicit CommunicationThread(Ranks& ranks) : ranks_(&ranks), world_(new_world()) {
    std::thread([this] { serve(); }).detach();
  }

  /// Returns what to wait for.
  std::uint64_t send(const Request& request) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(request);
    changed_.notify_all();
    return ++sent_;
  }

  void await(std::uint64_t number) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return summed_ >= number; });
  }

  void keep(Allocation memory) {
    const std::scoped_lock lock(mutex_);
    kept_.push_back(std::move(memory));
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !waiting_.empty(); });
      const Request& request = waiting_.front();
      lock.unlock();
      try {
        sum(request);
      } catch (const Error& error) {
        ranks_->lose_sum(error.what());
      }
      lock.lock();
      waiting_.pop_front();
      ++summed_;
      changed_.notify_all();
    }
  }

  void sum(const Request& request) const {
    const bool wide = size_of(request.dtype) == 8;
    MPI_Datatype type =
        is_real(request.dtype) ? (wide ? MPI_DOUBLE : MPI_FLOAT) : (wide ? MPI_INT64_T : MPI_INT32_T);
    for (std::size_t at = 0; at < request.memory.size(); at += most_bytes) {
      const std::size_t count = std::min(most_bytes, request.memory.size() - at) / size_of(request.dtype);
      check_mpi(
          MPI_Allreduce(MPI_IN_PLACE, &request.memory[at], static_cast<int>(count), type, MPI_SUM, world_),
          "summing over the ranks");
    }
  }

  Ranks* ranks_;
  MPI_Comm world_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Request> waiting_;
  std::vector<Allocation> kept_;
  std::uint64_t sent_ = 0;
  std::uint64_t summed_ = 0;
};

/// One bucket's way through host memory. A GPU's queue calls back to send it off and to wait for it.
class AllReduce {
 public:
  AllReduce(CommunicationThread& thread, const Bucket& bucket)
      : thread_(&thread),
        bucket_(bucket),
        memory_(bucket.device, Allocation::Kind::pinned, bucket.size, size_of(bucket.dtype)) {
    std::memset(memory_.data(), 0, memory_.bytes());
  }
  AllReduce(const AllReduce&) = delete;
  AllReduce& operator=(const AllReduce&) = delete;
  /// After a step that broke off, the thread may never be done with the memory.
  ~AllReduce() {
    if (Ranks::current.load()->broken && !memory_.device().is_cuda()) thread_->keep(std::move(memory_));
  }

  /// The two ops, which keep `all_reduce` alive. On the CPU they work in its memory and copy nothing.
  static Transport::Sum trace(const std::shared_ptr<AllReduce>& all_reduce,
                              const std::vector<Value>& inputs) {
    const Bucket& bucket = all_reduce->bucket_;
    Custom sending{{"send", [all_reduce](const OpCall&) { all_reduce->send(); },
                    [all_reduce](const OpCall& call) { all_reduce->send_from_gpu(call); }}};
    Custom receiving{{"receive", [all_reduce](const OpCall&) { all_reduce->await(); },
                      [all_reduce](const OpCall& call) { all_reduce->receive_on_gpu(call); }}};
    if (!bucket.device.is_cuda()) {
      for (std::size_t part = 0; part < bucket.parts.size(); ++part)
        sending.input_homes.push_back(all_reduce->place_of(part));
      receiving.output_home = all_reduce->memory_.data();
    }
    const Node start{Op::custom, DType::i32, {1}, {}, std::make_shared<const Custom>(sending)};
    const Node totals{Op::custom, bucket.dtype, {bucket.size}, {}, std::make_shared<const Custom>(receiving)};
    return {Trace::current().add(start, inputs),
            [totals](Value before) { return Trace::current().add(totals, {before}); }};
  }

 private:
  std::byte* place_of(std::size_t part) const {
    return memory_.data() + bucket_.offsets[part] * size_of(bucket_.dtype);
  }

  void send_from_gpu(const OpCall& call) {
    Runtime& owner = runtime(bucket_.device);
    with_type(bucket_.dtype, [&]<class T>(T) {
      for (std::size_t part = 0; part < bucket_.offsets.size(); ++part) {
        const BufferView<const T> from = call.input<T>(part);
        owner.copy(place_of(part), from.data(), from.size() * sizeof(T), call.stream().handle());
      }
    });
    owner.call([](void* self) { static_cast<AllReduce*>(self)->send(); }, this, call.stream().handle());
  }

  void receive_on_gpu(const OpCall& call) {
    Runtime& owner = runtime(bucket_.device);
    owner.call([](void* self) { static_cast<AllReduce*>(self)->await(); }, this, call.stream().handle());
    with_type(bucket_.dtype, [&]<class T>(T) {
      owner.copy(call.output<T>().data(), memory_.data(), memory_.bytes(), call.stream().handle());
    });
  }

  void send() { number_ = thread_->send({{memory_.data(), memory_.bytes()}, bucket_.dtype}); }
  void await() const { thread_->await(number_); }

  CommunicationThread* thread_;
  Bucket bucket_;
  std::atomic<std::uint64_t> number_ = 0;
  /// Last, because releasing pinned memory waits for the steps that may still call back.
  Allocation memory_;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(Ranks& ranks) : thread_(ranks) {}

  Sum start(const Bucket& bucket, const std::vector<Value>& inputs) override {
    return AllReduce::trace(std::make_shared<AllReduce>(thread_, bucket), inputs);
  }

 private:
  CommunicationThread thread_;
};

}  // namespace

void check_mpi(int status, const char* action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  MPI_Error_string(status, message.data(), &length);
  fail("{}: {}", action, message.data());
}

MPI_Comm new_world() {
  MPI_Comm world = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &world), "joining the job");
  check_mpi(MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN), "joining the job");
  return world;
}

void broadcast(std::span<std::byte> bytes, MPI_Comm world) {
  for (std::size_t at = 0; at < bytes.size(); at += most_bytes) {
    check_mpi(
        MPI_Bcast(&bytes[at], static_cast<int>(std::min(most_bytes, bytes.size() - at)), MPI_BYTE, 0, world),
        "copying from rank 0");
  }
}

Transport& mpi_transport(Ranks& ranks) {
  static auto* const transport =
      new MpiTransport(ranks);  // never destroyed: its thread ends with the process
  return *transport;
}

}  // namespace lamina::detail
