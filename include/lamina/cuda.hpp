#pragma once

// The toolkit for kernels of one's own. It needs neither nvcc nor CUDA's headers; under nvcc it also
// has `launch`.

#include <lamina/core/buffer.hpp>
#include <lamina/core/exchange_buffer.hpp>
#include <lamina/core/value_buffer.hpp>
#include <lamina/cuda/kernel.hpp>
#include <lamina/cuda/launch.hpp>
#include <lamina/graph/custom_op.hpp>
