#include <cstdlib>
#include <cstring>

#include "cpu/backend.hpp"
#include "cpu/thread_pool.hpp"
#include "framework/core/bytes.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cpu {
namespace {

class HostRuntime final : public Runtime {
 public:
  std::string name() const override { return fmt::format("CPU, {} thread(s)", thread_count()); }
  bool accelerates(Precision precision) const override {
    return precision == Precision::f32 || precision == Precision::f64;
  }

  std::byte* allocate(std::size_t bytes) override {
    void* memory = std::aligned_alloc(256, round_up(static_cast<std::int64_t>(bytes), 256));
    if (memory == nullptr) fail("out of memory on the cpu: asked for {} bytes", bytes);
    return static_cast<std::byte*>(memory);
  }
  void release(std::byte* memory) noexcept override { std::free(memory); }
  void copy(void* to, const void* from, std::size_t bytes) override { std::memmove(to, from, bytes); }
  void wait() override {}
  std::int64_t* fault_word() override { return &fault_; }

 private:
  std::int64_t fault_ = 0;
};

}  // namespace

Runtime& runtime() {
  static auto* const host = new HostRuntime;
  return *host;
}

}  // namespace lamina::detail::cpu
