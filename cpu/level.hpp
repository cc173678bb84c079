#pragma once

// cpu/kernels/ is compiled once for each level of vector instructions. Each copy hides all but this table, so
// no code of one level can stand in for another's.

#include <string>

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/tile_ops.hpp"

namespace lamina::detail::cpu {

struct Kernels {
  decltype(&cpu::apply_op) apply_op;
  decltype(&cpu::chain_op) chain_op;
  decltype(&cpu::fill) fill;
  decltype(&cpu::index_op) index_op;
  decltype(&cpu::load_op) load_op;
  decltype(&cpu::store_op) store_op;
  decltype(&cpu::reducer_op) reducer_op;
  decltype(&cpu::lower_contraction) lower_contraction;
  decltype(&cpu::lower_matmul) lower_matmul;
  decltype(&cpu::lower_attention) lower_attention;
  decltype(&cpu::lower_integer_linear) lower_integer_linear;
  decltype(&cpu::sort_launcher) sort_launcher;
  decltype(&cpu::scatter_launcher) scatter_launcher;
};

/// Those of the level that LAMINA_CPU names, or else of the best one that this processor runs.
const Kernels& kernels();
/// That level and the others, in words.
std::string describe_level();

}  // namespace lamina::detail::cpu
