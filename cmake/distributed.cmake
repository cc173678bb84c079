# lamina::distributed is a library of its own, so that no other program needs MPI.
find_package(MPI REQUIRED COMPONENTS CXX)

file(GLOB distributed_sources CONFIGURE_DEPENDS distributed/*.cpp)
add_library(lamina_distributed ${distributed_sources})
add_library(lamina::distributed ALIAS lamina_distributed)
lamina_own_target(lamina_distributed)
target_link_libraries(lamina_distributed PUBLIC lamina PRIVATE MPI::MPI_CXX fmt::fmt Threads::Threads)
set_target_properties(lamina_distributed PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Only NCCL's header is needed here; the library is loaded when GPUs first use it.
if(LAMINA_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(LAMINA_CUDA AND NCCL_INCLUDE_DIR)
  target_include_directories(lamina_distributed SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(lamina_distributed PRIVATE LAMINA_NCCL)
endif()
