#pragma once

// What the documentation's code takes for granted.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>

#include <lamina/cuda.hpp>
#include <lamina/lamina.hpp>

#include "../../examples/resnet18.hpp"

using namespace lamina;

extern Model model, decoder, generator, judge, online, target;
extern Optimizer adam;
extern Dataset data, train, test;
extern Batches batches;
extern Step step;
extern Tensor a, b, labels, points, readings;
extern std::vector<std::string> names;

extern Device gpu;
extern Buffer<float> x;
extern Kernel<const float*, float*> kernel;
extern const char* const cube_source;

// Layers of the reader's own.
struct GatedScale {
  Value operator()(Scope& self, Value input) const;
};
Sequential body(std::size_t classes);
Value two_input_layer(Scope& self, Value first, Value second);
