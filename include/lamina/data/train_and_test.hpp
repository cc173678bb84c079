#pragma once

#include <lamina/training/dataset.hpp>

namespace lamina {

struct TrainAndTest {
  Dataset train;
  Dataset test;
};

}  // namespace lamina
