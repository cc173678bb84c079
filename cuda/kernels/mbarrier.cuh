#pragma once

// Hopper's barriers in shared memory, which count arrivals and the bytes of asynchronous copies.

#include "cuda/kernels/elements.cuh"

namespace lamina {

struct Mbarrier {
  unsigned address;

  LAMINA_INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  LAMINA_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// Also arrives.
  LAMINA_INLINE void expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Waits for the end of this phase, counted from 0.
  LAMINA_INLINE void await(unsigned phase) const {
    for (unsigned done = 0; !done;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done)
                   : "r"(address), "r"(phase % 2)
                   : "memory");
    }
  }
};

}  // namespace lamina
