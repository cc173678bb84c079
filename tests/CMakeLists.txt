find_package(GTest REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
if(NOT LAMINA_CUDA)
  file(GLOB_RECURSE cuda_tests CONFIGURE_DEPENDS cuda/*_test.cpp)
  list(REMOVE_ITEM test_sources "" ${cuda_tests})
endif()

add_executable(tests main.cpp support.cpp ${test_sources})
lamina_own_target(tests)
target_compile_options(tests PRIVATE -O0)
target_link_libraries(tests PRIVATE lamina::lamina GTest::gtest fmt::fmt ZLIB::ZLIB)
if(LAMINA_CUDA)
  target_link_libraries(tests PRIVATE CUDA::cudart_static)
endif()
# clang-tidy can't read GCC's precompiled headers: configure for it with
# -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON.
target_precompile_headers(tests PRIVATE support.hpp)

# The tests find their fixtures from the working directory.
add_test(NAME tests COMMAND tests --gtest_filter=-Ranks.* WORKING_DIRECTORY ${lamina_SOURCE_DIR})

add_executable(allocations plan/allocations.cpp)
lamina_own_target(allocations)
target_link_libraries(allocations PRIVATE lamina::lamina GTest::gtest_main)
target_compile_options(allocations PRIVATE -O0)
add_test(NAME allocations COMMAND allocations)

include(design/design.cmake)
include(toolkit/toolkit.cmake)
include(programs/programs.cmake)
include(distributed/distributed.cmake)
