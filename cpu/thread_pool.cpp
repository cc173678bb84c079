#include "cpu/thread_pool.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include <lamina/core/threads.hpp>

#include "cpu/limits.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/ranks.hpp"

namespace lamina {
namespace detail::cpu {
namespace {

constexpr int most_threads = 256;
std::atomic<int> chosen_threads = 0;

#if defined(__SSE__)
constexpr unsigned flush_bits = 0x8040;
unsigned float_mode() { return _mm_getcsr(); }
void set_float_mode(unsigned mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr unsigned flush_bits = 1U << 24;
unsigned float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
constexpr unsigned flush_bits = 0;
unsigned float_mode() { return 0; }
void set_float_mode(unsigned /*mode*/) {}
#endif

/// Adam's moments decay into denormals, which are several times slower.
class FlushDenormals {
 public:
  FlushDenormals() { set_float_mode(saved_ | flush_bits); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { set_float_mode(saved_); }

 private:
  unsigned saved_ = float_mode();
};

/// Kernels follow each other within microseconds, so a thread spins for a while before it sleeps.
void await_change(const std::atomic<int>& value, int old) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
  while (value.load() == old) {
    if (std::chrono::steady_clock::now() > patience) value.wait(old);
  }
}

/// Each thread has a stretch of the items, so it meets the same data in kernel after kernel. When that is
/// done, it helps with the others'.
class Pool {
 public:
  /// False if another caller has the pool.
  bool try_run(int count, int threads, Work work, const void* context) {
    const std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) return false;
    for (; started_ < threads; ++started_) std::thread([this, own = started_] { serve(own); }).detach();
    work_ = work;
    context_ = context;
    unfinished_.store(count, std::memory_order_relaxed);
    threads_.store(threads, std::memory_order_relaxed);
    for (int thread = threads - 1; thread >= 0; --thread) {
      Stretch& stretch = stretches_.at(thread);
      stretch.end = std::int64_t{count} * (thread + 1) / threads;
      stretch.unclaimed.store(static_cast<int>(stretch.end - std::int64_t{count} * thread / threads),
                              std::memory_order_release);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (int thread = 1; thread < threads; ++thread) stretches_.at(thread).unclaimed.notify_one();
    drain(0);
    for (int left = unfinished_; left != 0; left = unfinished_) await_change(unfinished_, left);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    return true;
  }

 private:
  struct alignas(64) Stretch {
    std::atomic<int> unclaimed = 0;
    std::int64_t end = 0;
  };

  [[noreturn]] void serve(int own) {
    const FlushDenormals flush;
    while (true) {
      await_change(stretches_.at(own).unclaimed, 0);
      drain(own);
    }
  }

  // The job can't end before its claimed items are reported, so its fields are read only after a claim.
  void drain(int own) {
    int done = 0;
    const int threads = std::max(own + 1, threads_.load());
    for (int other = 0; other < threads; ++other) {
      Stretch& stretch = stretches_.at((own + other) % threads);
      for (int left = stretch.unclaimed; left > 0;) {
        if (!stretch.unclaimed.compare_exchange_weak(left, left - 1)) continue;
        try {
          work_(context_, stretch.end - left);
        } catch (...) {
          const std::scoped_lock lock(failing_);
          failure_ = std::current_exception();
        }
        ++done;
        left = stretch.unclaimed;
      }
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done) unfinished_.notify_one();
  }

  std::array<Stretch, most_threads> stretches_;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<int> threads_ = 1;
  Work work_ = nullptr;
  const void* context_ = nullptr;
  int started_ = 1;
  std::mutex busy_;
  std::mutex failing_;
  std::exception_ptr failure_;
};

}  // namespace

void run_parallel(std::int64_t count, Work work, const void* context) {
  const FlushDenormals flush;
  if (const std::int64_t threads = std::min<std::int64_t>(count, cpu_threads());
      threads > 1 && std::in_range<int>(count)) {
    static auto* const pool = new Pool;  // never destroyed: its threads end with the process
    if (pool->try_run(static_cast<int>(count), static_cast<int>(threads), work, context)) return;
  }
  for (std::int64_t item = 0; item < count; ++item) work(context, item);
}

int cores_in_mask() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace detail::cpu

int cpu_threads() {
  static const int allowed = [] {
    const double quota = detail::cpu::read_limits().cores.value_or(detail::cpu::most_threads);
    return std::clamp(std::min(detail::cpu::cores_in_mask(), static_cast<int>(std::ceil(quota))), 1,
                      detail::cpu::most_threads);
  }();
  const int chosen = detail::cpu::chosen_threads;
  const detail::Ranks* ranks = detail::Ranks::current;
  return chosen > 0 ? chosen : std::max(1, allowed / (ranks != nullptr ? ranks->core_sharers : 1));
}

void set_cpu_threads(int count) {
  if (count < 0 || count > detail::cpu::most_threads)
    detail::fail("the number of threads must be from 1 to {}, or 0 for the default, not {}",
                 detail::cpu::most_threads, count);
  detail::cpu::chosen_threads = count;
}

}  // namespace lamina
