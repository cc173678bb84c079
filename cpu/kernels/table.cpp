#include "cpu/level.hpp"

namespace lamina::detail::cpu {

extern "C" constinit const Kernels LAMINA_LEVEL_TABLE{apply_op,
                                                      chain_op,
                                                      fill,
                                                      index_op,
                                                      load_op,
                                                      store_op,
                                                      reducer_op,
                                                      lower_contraction,
                                                      lower_matmul,
                                                      lower_attention,
                                                      lower_integer_linear,
                                                      sort_launcher,
                                                      scatter_launcher};

}  // namespace lamina::detail::cpu
