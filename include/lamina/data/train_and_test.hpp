#pragma once

#include <lamina/training/dataset.hpp>
