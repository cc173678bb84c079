#pragma once

// The kernels of `ElementWork`: finite differences, sorting and sums by key.

#include "framework/graph/sorting.hpp"
#include "framework/graph/stencils.hpp"

namespace lamina::detail {

template <class Work>
LAMINA_INLINE void write_all(const Work& work) {
  const long long threads = static_cast<long long>(gridDim.x) * blockDim.x;
  for (long long at = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x; at < work.size();
       at += threads) {
    work.write(at);
  }
}

extern "C" __global__ void perturb_f32(Perturb<float> work) { write_all(work); }
extern "C" __global__ void perturb_f64(Perturb<double> work) { write_all(work); }
extern "C" __global__ void combine_f32(Combine<float> work) { write_all(work); }
extern "C" __global__ void combine_f64(Combine<double> work) { write_all(work); }
extern "C" __global__ void merge(Merge work) { write_all(work); }
extern "C" __global__ void find_starts(FindStarts work) { write_all(work); }
extern "C" __global__ void fold_f32(FoldByKey<float> work) { write_all(work); }
extern "C" __global__ void fold_f64(FoldByKey<double> work) { write_all(work); }

}  // namespace lamina::detail
