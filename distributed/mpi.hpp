#pragma once

#include <mpi.h>

#include <cstddef>
#include <span>

#include "distributed/transport.hpp"
#include "framework/core/ranks.hpp"

namespace lamina::detail {

/// Throws "`action`: MPI's message" unless `status` is success.
void check_mpi(int status, const char* action);
/// A communicator of all ranks that is ours alone, and that returns its errors.
MPI_Comm new_world();
/// Gives every rank the bytes of rank 0.
void broadcast(std::span<std::byte> bytes, MPI_Comm world);

/// Sums in host memory, on a thread of its own, for steps on any device. A failure breaks `ranks`.
Transport& mpi_transport(Ranks& ranks);
/// One more communicator, over the GPUs that the ranks name here. Each must have its own. It must never be
/// destroyed. A failure breaks `ranks`.
std::unique_ptr<Transport> nccl_transport(Ranks& ranks, Device device, MPI_Comm world);

}  // namespace lamina::detail
