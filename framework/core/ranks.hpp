#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>

#include <lamina/core/device.hpp>
#include <lamina/core/error.hpp>

namespace lamina::detail {

class Graph;
class Trace;

/// Some of a batch's samples.
struct Shard {
  std::int64_t first;
  std::int64_t count;
  bool operator==(const Shard&) const = default;
};

/// What the library needs of a distributed job. The optional component in distributed/ provides it.
class Ranks {
 public:
  /// Null until `distribute` is called, and then never destroyed.
  static std::atomic<Ranks*> current;

  virtual ~Ranks() = default;

  /// Where the samples don't go round evenly, the first ranks have one more.
  Shard shard_of(std::int64_t samples) const {
    const std::int64_t rest = samples % count;
    return {own * (samples / count) + std::min<std::int64_t>(own, rest),
            samples / count + (own < rest ? 1 : 0)};
  }

  /// Waits for all ranks to come with the same step, and tells whether any of them said yes.
  using Meeting = std::function<bool(bool)>;
  /// Rewrites a finished trace's graph to compute this rank's shard. Returns what must precede each run.
  virtual Meeting divide(Graph& graph, const Trace& trace, Device device) = 0;
  /// Waits for all ranks, and gives the largest of their values.
  virtual std::int64_t largest(std::int64_t value) = 0;
  /// Rank 0 has written `path`, which the others wait for.
  virtual void await_file(const std::filesystem::path& path) = 0;

  /// For a thread that has no caller to throw to. No result may be used after it.
  void lose_sum(const std::string& cause) {
    std::call_once(lost_once_, [&] {
      lost_cause_ = cause;
      lost_ = broken = true;
    });
  }
  void throw_if_sum_lost() const {
    if (lost_)
      throw Error("the job can't go on: rank " + std::to_string(own) + " lost a sum: " + lost_cause_);
  }

  int own = 0;
  int count = 1;
  /// This rank's number among those on its machine.
  int local = 0;
  /// The ranks that may run on this one's cores, itself included.
  int core_sharers = 1;
  bool sync_batch_norm = false;
  /// Set when a step breaks off, after which the ranks are no longer in time with each other.
  std::atomic<bool> broken = false;

 private:
  std::once_flag lost_once_;
  std::string lost_cause_;
  std::atomic<bool> lost_ = false;
};

}  // namespace lamina::detail
