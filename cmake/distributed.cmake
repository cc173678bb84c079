# lamina::distributed is a library of its own, so that no other program needs MPI.
find_package(MPI REQUIRED COMPONENTS CXX)

file(GLOB distributed_sources CONFIGURE_DEPENDS distributed/*.cpp)
lamina_library(lamina_distributed distributed ${distributed_sources})
target_compile_definitions(lamina_distributed PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(lamina_distributed PUBLIC lamina PRIVATE MPI::MPI_CXX fmt::fmt Threads::Threads)
lamina_group_by_folder(${distributed_sources})

# Only NCCL's header is needed here; the library is loaded when GPUs first use it.
if(LAMINA_CUDA)
  find_path(LAMINA_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(LAMINA_CUDA AND LAMINA_NCCL_INCLUDE_DIR)
  target_include_directories(lamina_distributed SYSTEM PRIVATE ${LAMINA_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(lamina_distributed PRIVATE LAMINA_NCCL)
endif()
