# The tests of ranks, and those of the ops again with their arguments divided among the ranks.
if(NOT LAMINA_DISTRIBUTED OR NOT MPIEXEC_EXECUTABLE)
  add_test(NAME ranks COMMAND ${CMAKE_COMMAND} -E echo "no MPI")
  set_tests_properties(ranks PROPERTIES SKIP_REGULAR_EXPRESSION ".")
  return()
endif()

target_link_libraries(tests PRIVATE lamina::distributed)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS LAMINA_DISTRIBUTED)

# scripts/test-gpu has the ranks load it.
if(LAMINA_CUDA AND LAMINA_NCCL_INCLUDE_DIR)
  add_library(nccl_stand_in SHARED distributed/nccl_stand_in.cpp)
  lamina_own_target(nccl_stand_in)
  target_compile_features(nccl_stand_in PRIVATE cxx_std_20)
  target_compile_definitions(nccl_stand_in PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_include_directories(nccl_stand_in SYSTEM PRIVATE ${LAMINA_NCCL_INCLUDE_DIR})
  target_link_libraries(nccl_stand_in PRIVATE MPI::MPI_CXX CUDA::cudart_static)
  set_target_properties(nccl_stand_in PROPERTIES
    OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${lamina_BINARY_DIR}/nccl)
endif()

set(open_mpi OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  PRTE_MCA_hwloc_default_binding_policy=none)
set(suites Ranks AttentionInBf16 AttentionKernels Ragged Convolution Cumsum Depthwise Dropout ElementwiseValues Fusion Gradient
  Indexing Integers LayerMatchesPyTorch LossMatchesPyTorch Losses Matmul Numerics OpMatchesPyTorch Pooling Random RandomConvolution
  RandomGraphs RandomNetworks RandomPooling Recomputed Reductions Rows Scan ShapeOps Tap Types)
list(JOIN suites ".*:" filter)
foreach(count 1 2 3)
  add_test(NAME ranks.${count} WORKING_DIRECTORY ${lamina_SOURCE_DIR}
    COMMAND ${MPIEXEC_EXECUTABLE} -n ${count} $<TARGET_FILE:tests> --distributed --gtest_filter=${filter}.*)
  set_tests_properties(ranks.${count} PROPERTIES ENVIRONMENT "${open_mpi}" PROCESSORS ${count} TIMEOUT 600)
endforeach()
if(LAMINA_EXAMPLES)
  lamina_program_test(distributed
    MNIST=$<TARGET_FILE:mnist> CIFAR10=$<TARGET_FILE:cifar10> MPIRUN=${MPIEXEC_EXECUTABLE} ${open_mpi})
  set_tests_properties(distributed PROPERTIES PROCESSORS 2)
endif()
