#pragma once

// Hopper's barriers in shared memory, which count arrivals and the bytes of asynchronous copies.

#include "cuda/kernels/elements.cuh"

namespace lamina {

/// The same place in the shared memory of another `block` of the cluster.
LAMINA_INLINE unsigned in_block(unsigned address, int block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}
LAMINA_INLINE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.release.aligned;\nbarrier.cluster.wait.acquire.aligned;" ::: "memory");
}

struct Mbarrier {
  unsigned address;

  LAMINA_INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  LAMINA_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  LAMINA_INLINE void arrive_in(int block) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, block)) : "memory");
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
