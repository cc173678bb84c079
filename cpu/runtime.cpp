#include <malloc.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include <lamina/core/threads.hpp>

#include "cpu/backend.hpp"
#include "cpu/bf16_units.hpp"
#include "cpu/level.hpp"
#include "cpu/limits.hpp"
#include "cpu/thread_pool.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cpu {
namespace {

/// What this process can ever hold: the machine's memory or its container's, and the swap.
std::size_t memory_ceiling() {
  struct sysinfo machine = {};
  sysinfo(&machine);
  const std::size_t bytes =
      std::min<std::size_t>(machine.totalram * machine.mem_unit, read_limits().bytes.value_or(SIZE_MAX));
  return bytes + machine.totalswap * machine.mem_unit;
}

/// Its pool is the C library's heap, and its queues run their work at once.
class HostRuntime final : public Runtime {
 public:
  std::string name() const override { return fmt::format("CPU, {} thread(s)", cpu_threads()); }
  bool accelerates(Precision precision) const override {
    return precision == Precision::f32 || precision == Precision::f64 ||
           (precision == Precision::bf16 && bf16_units() != Bf16Units::none);
  }

  std::byte* allocate(std::size_t bytes) override {
    constexpr std::size_t huge_page = 2 << 20;
    // Linux would promise the memory, and kill the process when it is touched.
    if (bytes > room()) return nullptr;
    void* memory = nullptr;
    if (posix_memalign(&memory, bytes < huge_page ? 256 : huge_page, bytes) != 0) return nullptr;
    // Only a hint: kernels that stream several tensors at once then miss the page table less.
    if (bytes >= huge_page) madvise(memory, bytes, MADV_HUGEPAGE);
    return static_cast<std::byte*>(memory);
  }
  void release(std::byte* memory) noexcept override { std::free(memory); }
  std::byte* allocate_pinned(std::size_t bytes) override { return allocate(bytes); }
  void release_pinned(std::byte* memory) noexcept override { release(memory); }
  std::size_t held_bytes() override { return used_bytes; }
  std::size_t free_bytes() override {
    return std::min<std::size_t>(room(), sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE));
  }
  void trim() override { malloc_trim(0); }

  Queue main_queue() override { return nullptr; }
  std::shared_ptr<CUstream_st> new_queue() override { return nullptr; }
  void copy(void* to, const void* from, std::size_t bytes, Queue /*queue*/) override {
    std::memmove(to, from, bytes);
  }
  void set(void* to, int byte, std::size_t bytes, Queue /*queue*/) override { std::memset(to, byte, bytes); }
  void call(void (*function)(void*), void* context, Queue /*queue*/) override { function(context); }
  void order(Queue /*first*/, Queue /*second*/) override {}
  void drain(Queue /*queue*/) override {}

 private:
  std::size_t room() const { return ceiling_ - std::min(ceiling_, used_bytes.load()); }

  std::size_t ceiling_ = memory_ceiling();
};

}  // namespace

Runtime& runtime() {
  static auto* const host = new HostRuntime;
  return *host;
}

void report(MachineReport& lines) {
  lines.add("processor", describe_level);
  lines.add("bf16 units", [] {
    return std::string(
        std::array{"none", "emulated", "AVX-512 BF16", "AMX"}.at(static_cast<int>(bf16_units())));
  });
  lines.add("threads", [] {
    const std::optional<double> quota = read_limits().cores;
    return fmt::format("{}, with {} cores in the affinity mask and {}", cpu_threads(), cores_in_mask(),
                       quota ? fmt::format("a quota of {:g} cores", *quota) : "no quota");
  });
  lines.add("memory", [] { return fmt::format("{} MiB, with any swap", memory_ceiling() >> 20); });
}

}  // namespace lamina::detail::cpu
