#pragma once

#include <mutex>
#include <vector>

#include "distributed/mpi.hpp"

namespace lamina::detail {

/// The ranks meet before all that they do together, and say what they came for. So a rank that has left, or
/// whose program has gone another way, causes an error rather than a hang.
class Rendezvous {
 public:
  enum class Purpose : std::int64_t { leaving, writing, stepping, connecting, fitting };

  explicit Rendezvous(const Ranks& ranks) : ranks_(&ranks), world_(new_world()) {}

  /// Gives every rank's `value` once all have come with this purpose and `subject`. Any rank may write a file
  /// alone, which only waits for rank 0 and gives nothing.
  std::vector<std::int64_t> meet(Purpose purpose, std::size_t subject = 0, std::int64_t value = 0);
  /// For what follows a rendezvous.
  MPI_Comm world() const { return world_; }

 private:
  const Ranks* ranks_;
  MPI_Comm world_;
  std::mutex mutex_;
};

}  // namespace lamina::detail
