// toolkit.cmake defines STATEMENT as ones that must compile, and as ones that must not.

#include <lamina/cuda.hpp>
using namespace lamina;

__global__ void scale(float* x, float factor) { x[threadIdx.x] *= factor; }

template <Direction direction>
__global__ void take(ThreadValues<int, direction> values) {
  int value = 0;
  values.take(value);
}

void use(float* floats, double* doubles, ValueBuffer<int, Direction::both>& both,
         ValueBuffer<int, Direction::to_host>& answers) {
  STATEMENT;
}
