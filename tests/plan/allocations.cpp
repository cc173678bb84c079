// A program of its own, because it replaces operator new.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include <lamina/lamina.hpp>

namespace {

std::atomic<int> allocations = 0;

void* counted(std::size_t bytes, std::size_t alignment) {
  ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc();
  return memory;
}

using namespace lamina;

TEST(Cpu, AStepAllocatesNothing) {
  // With more threads, one that has never yet won an item would still have its workspace to grow.
  set_cpu_threads(1);
  const Model model(input(3, 12, 12) | conv2d(2, 3, {.padding = 1}) | conv2d(16, 3) | conv2d(16, 3) |
                        conv2d(16, 3, {.groups = 16}) | batch_norm() | relu() | max_pool2d(2) | dropout(0.1) |
                        flatten() | linear(4),
                    {.device = Device::cpu()});
  Batches batches(Dataset(Tensor(Shape{64, 3, 12, 12}, std::vector<float>(27648, 1)),
                          Tensor(Shape{64}, std::vector<int>(64))),
                  {.batch = 16, .device = Device::cpu()});
  Optimizer adam(Adam{}, model);
  Step step([&] {
    const std::vector<Value> batch = batches.next();
    adam.minimize(cross_entropy(model(batch[0]), batch[1]));
  });
  const auto allocations_in = [&](int steps) {
    const int before = allocations;
    step.repeat(steps);
    return allocations - before;
  };
  EXPECT_GT(allocations_in(1), 100) << "tracing allocates, so the counter should have seen it";
  const int for_the_call = allocations_in(1);
  EXPECT_EQ(allocations_in(50), for_the_call);
}

TEST(Cpu, AWarmPredictionIntoBorrowedMemoryAllocatesNothing) {
  set_cpu_threads(1);
  const Device cpu = Device::cpu();
  const Model real(input(3, 8, 8) | conv2d(4, 3) | relu() | flatten() | linear(4), {.device = cpu});
  const Model int8 = quantize(real);
  std::array<float, 192> pixels{};
  std::array<float, 4> scores{};
  const Tensor x = Tensor::borrow({1, 3, 8, 8}, pixels.data());
  const Tensor y = Tensor::borrow({1, 4}, scores.data());
  for (const Model* model : {&real, &int8}) {
    model->predict_into(y, x);
    cpu.reset_peak_memory();
    const int before = allocations;
    model->predict_into(y, x);
    EXPECT_EQ(allocations, before);
    EXPECT_EQ(cpu.memory().peak, cpu.memory().current);
  }
}

}  // namespace

void* operator new(std::size_t bytes) { return counted(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return counted(bytes, std::max(sizeof(void*), static_cast<std::size_t>(alignment)));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
