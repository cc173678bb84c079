#pragma once

#include <lamina/core/threads.hpp>

namespace lamina::test {

/// Sets the number of CPU threads while it lives.
class Threads {
 public:
  explicit Threads(int count) { set_cpu_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { set_cpu_threads(0); }
};

}  // namespace lamina::test
