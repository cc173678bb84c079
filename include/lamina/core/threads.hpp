#pragma once

namespace lamina {

/// The threads that run a step on the CPU, read data and compile GPU kernels. By default, one for each core
/// in the process's affinity mask, or fewer if its container has a quota.
int cpu_threads();
/// From 1 to 256, or 0 for the default. Set it first: a step is cut up for the count at its first call, and
/// repeats its results bit for bit only at that count.
void set_cpu_threads(int count);

}  // namespace lamina
