find_package(GTest REQUIRED)
include_directories(SYSTEM ${LAMINA_STB_INCLUDE_DIR} ${LAMINA_DLPACK_INCLUDE_DIR})

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
if(NOT LAMINA_CUDA)
  file(GLOB_RECURSE cuda_tests CONFIGURE_DEPENDS cuda/*_test.cpp)
  list(REMOVE_ITEM test_sources "" ${cuda_tests})
endif()

function(lamina_test_program name)
  add_executable(${name} ${ARGN} main.cpp support.cpp)
  lamina_own_target(${name})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE lamina::lamina GTest::gtest fmt::fmt ZLIB::ZLIB)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# A folder compiles as one file, as in the library. So each test file has a namespace of its own.
lamina_group_by_folder(${test_sources})
lamina_test_program(tests ${test_sources} fuzz/targets.cpp)
if(LAMINA_CUDA)
  target_link_libraries(tests PRIVATE CUDA::cudart_static)
endif()

# Those that use several threads, for ThreadSanitizer.
lamina_test_program(threaded_tests EXCLUDE_FROM_ALL data/images_test.cpp data/mnist_test.cpp files/file_test.cpp
  plan/cpu_products_test.cpp plan/cpu_test.cpp training/batches_test.cpp training/predict_test.cpp)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer")
  add_executable(fuzz fuzz/main.cpp fuzz/targets.cpp support.cpp)
  lamina_own_target(fuzz)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz PRIVATE lamina::lamina GTest::gtest fmt::fmt ZLIB::ZLIB)
endif()

# The tests find their fixtures from the working directory.
add_test(NAME tests COMMAND tests --gtest_filter=-Ranks.* WORKING_DIRECTORY ${lamina_SOURCE_DIR})

# The kernels' tests again at each level. One that the processor lacks is skipped.
list(LENGTH lamina_levels level_count)
if(level_count GREATER 1)
  set(suites Cpu Convolution Depthwise Elementwise Indexing Matmul Quantized RandomConvolution Reductions Scatter Sort Types)
  list(JOIN suites "*:" filter)
  foreach(level IN LISTS lamina_levels)
    add_test(NAME level.${level} COMMAND tests --gtest_filter=${filter}*-*/cuda WORKING_DIRECTORY ${lamina_SOURCE_DIR})
    set_tests_properties(level.${level} PROPERTIES
      ENVIRONMENT LAMINA_CPU=${level} SKIP_REGULAR_EXPRESSION "which this processor lacks")
  endforeach()
endif()

add_executable(allocations plan/allocations.cpp)
lamina_own_target(allocations)
target_link_libraries(allocations PRIVATE lamina::lamina GTest::gtest_main)
target_compile_options(allocations PRIVATE -O0)
add_test(NAME allocations COMMAND allocations)

add_executable(onnx_run onnx/run.cpp)
lamina_own_target(onnx_run)
target_link_libraries(onnx_run PRIVATE lamina::lamina)
target_compile_options(onnx_run PRIVATE -O0)

include(design/design.cmake)
include(toolkit/toolkit.cmake)
include(programs/programs.cmake)
include(distributed/distributed.cmake)
