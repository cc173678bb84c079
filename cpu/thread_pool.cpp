#include "cpu/thread_pool.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace lamina::detail::cpu {
namespace {

/// Adam's moments decay into denormals, which are several times slower.
class FlushDenormals {
#ifdef __SSE__
 public:
  FlushDenormals() { _mm_setcsr(saved_ | 0x8040U); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

/// Kernels follow each other within microseconds, so a thread spins for a while before it sleeps.
void await_change(const std::atomic<int>& value, int old) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (value.load() == old) {
    if (std::chrono::steady_clock::now() > patience) value.wait(old);
  }
}

class Pool {
 public:
  Pool() {
    for (int i = 1; i < thread_count(); ++i) std::thread([this] { serve(); }).detach();
  }

  /// False if another caller has the pool.
  bool try_run(int count, Work work, const void* context) {
    const std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) return false;
    work_ = work;
    context_ = context;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    unclaimed_.notify_all();
    drain();
    for (int left = unfinished_; left != 0; left = unfinished_) await_change(unfinished_, left);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    return true;
  }

 private:
  [[noreturn]] void serve() {
    [[maybe_unused]] const FlushDenormals flush;
    while (true) {
      await_change(unclaimed_, 0);
      drain();
    }
  }

  // The job can't end while an item is claimed, so its fields are read only after a claim.
  void drain() {
    for (int left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      try {
        work_(context_, count_ - left);
      } catch (...) {
        const std::scoped_lock lock(failing_);
        failure_ = std::current_exception();
      }
      if (--unfinished_ == 0) unfinished_.notify_one();
      left = unclaimed_;
    }
  }

  std::mutex busy_;
  Work work_ = nullptr;
  const void* context_ = nullptr;
  int count_ = 0;
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::mutex failing_;
  std::exception_ptr failure_;
};

}  // namespace

int thread_count() {
  static const int count = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? std::max(1, CPU_COUNT(&allowed)) : 1;
  }();
  return count;
}

void run_parallel(std::int64_t count, Work work, const void* context) {
  [[maybe_unused]] const FlushDenormals flush;
  if (count > 1 && std::in_range<int>(count)) {
    static auto* const pool = new Pool;  // never destroyed: its threads end with the process
    if (pool->try_run(static_cast<int>(count), work, context)) return;
  }
  for (std::int64_t item = 0; item < count; ++item) work(context, item);
}

}  // namespace lamina::detail::cpu
