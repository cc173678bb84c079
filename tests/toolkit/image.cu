// Built into PTX, a cubin and a fatbin, which the tests load.

extern "C" __global__ void ramp(int* out, int step) { out[threadIdx.x] = step * threadIdx.x; }
