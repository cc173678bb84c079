// Compiles as it stands. design.cmake replaces NETWORK with ones that must not.

#include <lamina/lamina.hpp>
using namespace lamina;

#ifndef NETWORK
#define NETWORK (input(1, 4, 4) | conv2d(2, 3))
#endif

[[maybe_unused]] constexpr auto network = NETWORK;
