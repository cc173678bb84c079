// toolkit.cmake replaces STATEMENT with ones that must compile, and with ones that must not.

#include <lamina/cuda.hpp>
using namespace lamina;

#ifndef STATEMENT
#define STATEMENT
#endif

struct Things {
  Device cpu;
  Buffer<float> floats;
  ExchangeBuffer<float, Direction::to_device> inward;
  ExchangeBuffer<float, Direction::to_host> outward;
  ValueBuffer<int, Direction::to_device> questions;
  ValueBuffer<int, Direction::to_host> answers;
  Kernel<float*, int> kernel;
  OpCall call;

  void use() { STATEMENT; }
};
