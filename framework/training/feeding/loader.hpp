#pragma once

#include <unistd.h>

#include <array>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include <lamina/core/stream.hpp>
#include <lamina/training/dataset.hpp>

#include "framework/core/ranks.hpp"

namespace lamina::detail {

/// Threads that read the coming samples into a ring of pinned batches, for one consumer.
class Loader {
 public:
  Loader(Dataset data, std::int64_t batch, bool shuffle, Device device);

  /// A tensor on the device for each field of `count` samples.
  std::vector<Tensor> make_fields(std::int64_t count) const;
  /// Queues copies into `fields` of the samples from `position` on, in the order that `seed` gives. Any place
  /// but the end of the last call's starts the reading anew, and so does an error. Only the rows of `shard`
  /// are read and filled, in the hope that the next calls will want the same.
  void take(std::int64_t seed, std::int64_t position, const std::vector<Tensor>& fields, Shard shard);

 private:
  static constexpr std::int64_t slot_count = 4;

  /// Which samples are wanted, of every `period` from the start on.
  struct Wanted {
    std::int64_t period = 1;
    Shard shard = {0, 1};
    bool operator==(const Wanted&) const = default;
  };
  struct Slot {
    std::vector<Allocation> pinned;
    std::vector<std::byte*> arrays;
    /// On a GPU, where the batch lands while the step before it still runs.
    std::vector<Tensor> landing;
    /// Has the slot's uploads, and ends when the main stream has copied them on.
    std::optional<Stream> stream;
    std::int64_t filled = 0;
  };

  Slot& slot_at(std::int64_t position) { return slots_[(position - start_) / batch_ % slot_count]; }
  std::int64_t row_at(std::int64_t position) const { return (position - start_) % batch_; }
  void restart(std::int64_t seed, std::int64_t position, Wanted wanted);
  void await(const Slot& slot, std::int64_t end);
  void send(const Slot& slot, std::int64_t row, std::int64_t count, const std::vector<Tensor>& fields,
            std::int64_t first) const;
  void reopen(Slot& slot);
  void work(const std::stop_token& stop);

  Dataset data_;
  std::int64_t batch_;
  bool shuffle_;
  Device device_;
  std::int64_t thread_count_;
  std::array<Slot, slot_count> slots_;
  /// Where the consumer is expected next.
  std::optional<std::int64_t> next_;

  std::mutex mutex_;
  std::condition_variable_any opened_;
  std::condition_variable filled_;
  std::int64_t seed_ = 0;
  Wanted wanted_;
  // Positions: that of the first slot's first row, the first that no thread has claimed, and the first that
  // has no free slot yet.
  std::int64_t start_ = 0;
  std::int64_t claimed_ = 0;
  std::int64_t open_ = 0;
  int busy_ = 0;
  /// The earliest, which is thrown only if the consumer gets that far.
  std::exception_ptr failure_;
  std::int64_t failed_at_ = 0;
  std::vector<std::jthread> threads_;
};

/// A forked child has the parent's loader, but none of its threads, so it starts one of its own.
class LoaderOfProcess {
 public:
  explicit LoaderOfProcess(std::function<Loader*()> make) : make_(std::move(make)), loader_(make_()) {}
  LoaderOfProcess(const LoaderOfProcess&) = delete;
  LoaderOfProcess& operator=(const LoaderOfProcess&) = delete;
  ~LoaderOfProcess() {
    if (process_ == getpid()) delete loader_;
  }

  Loader& get() {
    if (process_ != getpid()) loader_ = make_(), process_ = getpid();
    return *loader_;
  }

 private:
  std::function<Loader*()> make_;
  Loader* loader_;
  pid_t process_ = getpid();
};

}  // namespace lamina::detail
