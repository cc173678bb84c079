#pragma once

// Training on several GPUs and machines. Link with lamina::distributed.

#include <cstdint>

namespace lamina {

/// For `distribute`.
struct DistributeOptions {
  /// Batch norm takes its statistics from the whole batch, rather than from each rank's share.
  bool sync_batch_norm = false;
  /// Gradients are sent off whenever this many bytes of them are ready.
  std::int64_t bucket_bytes = 1 << 20;
  /// Ranks that each have a GPU of their own use NCCL. Without it they use MPI, as all others do.
  bool nccl = true;
};

/// A process's place in its job.
struct Rank {
  /// From 0 to `count` - 1.
  int index = 0;
  int count = 1;
};

/// Joins the job that `mpirun` or `srun` started; call it once, before making a model. Every rank then runs
/// the same program on the same data, and each training step divides its batch among them. Only rank 0 keeps
/// its standard output and writes Lamina's files.
Rank distribute(const DistributeOptions& options = {});

}  // namespace lamina
