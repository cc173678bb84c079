# The tests of ranks, and those of the ops again with their arguments divided among the ranks.
if(NOT LAMINA_DISTRIBUTED OR NOT MPIEXEC_EXECUTABLE)
  add_test(NAME ranks COMMAND ${CMAKE_COMMAND} -E echo "no MPI")
  set_tests_properties(ranks PROPERTIES SKIP_REGULAR_EXPRESSION ".")
  return()
endif()

target_link_libraries(tests PRIVATE lamina::distributed)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS LAMINA_DISTRIBUTED)

set(open_mpi OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  OMPI_MCA_hwloc_base_binding_policy=none)
set(suites Ranks AttentionInBf16 Convolution Depthwise Dropout ElementwiseValues Fusion Gradient Indexing
  LayerMatchesPyTorch LossMatchesPyTorch Losses Matmul Numerics OpMatchesPyTorch Pooling Random RandomConvolution
  RandomGraphs RandomNetworks RandomPooling Reductions Rows ShapeOps Tap Types)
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
