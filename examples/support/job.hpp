#pragma once

#include <lamina/distributed.hpp>

#include "examples/support/settings.hpp"

namespace support {

inline void add_job_flag(Flags& flags, Settings& settings) {
  flags.toggle("--distributed", settings.distributed,
               "Share each batch among the ranks that mpirun or srun starts");
}

/// Obeys --distributed. It is inline so that only the programs which have that flag need MPI.
inline void join_job(const Settings& settings) {
  if (!settings.distributed) return;
#ifdef LAMINA_DISTRIBUTED
  lamina::distribute();
#else
  throw lamina::Error("--distributed needs MPI: install it, and configure with -DLAMINA_DISTRIBUTED=ON");
#endif
}

}  // namespace support
