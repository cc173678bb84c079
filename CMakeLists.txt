cmake_minimum_required(VERSION 3.22)
project(lamina VERSION 0.1.0 DESCRIPTION "A small C++20 library for training neural networks" LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  option(BUILD_SHARED_LIBS "Build a shared library" ON)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

find_package(CUDAToolkit 13.0 QUIET)
option(LAMINA_CUDA "Build the GPU backend" ${CUDAToolkit_FOUND})
set(has_mpi OFF)
# MPI's results go into the cache, where a parent project would meet them.
if(PROJECT_IS_TOP_LEVEL)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
  set(has_mpi ${MPI_CXX_FOUND})
endif()
option(LAMINA_DISTRIBUTED "Build lamina::distributed, which needs MPI" ${has_mpi})
option(LAMINA_EXAMPLES "Build the examples and the benchmark" ${PROJECT_IS_TOP_LEVEL})
option(LAMINA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(LAMINA_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(LAMINA_NATIVE "Use this machine's vector instructions; turn it off for a package" ON)
option(LAMINA_WERROR "Treat warnings as errors" OFF)
message(STATUS "Lamina: GPU backend ${LAMINA_CUDA}, distributed training ${LAMINA_DISTRIBUTED}")

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(LAMINA_STB_INCLUDE_DIR stb/stb_image.h REQUIRED)
# These are always linked dynamically: the first two are LGPL, and programs often have the others already.
set(shared_libraries)
set(shared_library_flags)
foreach(name csv exif jpeg webp webpdemux minizip)
  string(TOUPPER LAMINA_${name}_LIBRARY variable)
  find_library(${variable} lib${name}.so REQUIRED)
  list(APPEND shared_libraries ${${variable}})
  list(APPEND shared_library_flags -l:lib${name}.so)
endforeach()

# Warnings for one of our targets, and access to private headers. Only quoted includes see the
# repository root, where cuda/ would shadow the toolkit's <cuda/...>.
function(lamina_own_target target)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-iquote${lamina_SOURCE_DIR}>"
    # Clang 19 blames the caller of std::stable_sort for what libstdc++ 12 does inside it.
    "$<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>"
    "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${LAMINA_WERROR}>>:-Werror>")
endfunction()

# Each folder compiles as one file, since most of a file's time goes into the headers that all share.
function(lamina_group_by_folder)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()

# A library that users link as lamina::`name`.
function(lamina_library target name)
  add_library(${target} ${ARGN})
  add_library(lamina::${name} ALIAS ${target})
  lamina_own_target(${target})
  # A parent project without a build type would otherwise get a library that is many times slower.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O3>)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    DEFINE_SYMBOL "" INSTALL_RPATH $ORIGIN
    CXX_VISIBILITY_PRESET default SOVERSION ${lamina_VERSION_MAJOR}.${lamina_VERSION_MINOR})
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS framework/*.cpp layers/*.cpp data/*.cpp cpu/*.cpp)
lamina_library(lamina lamina ${sources} backends.cpp)
target_compile_features(lamina PUBLIC cxx_std_20)
target_include_directories(lamina PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(lamina SYSTEM PRIVATE ${LAMINA_STB_INCLUDE_DIR})
target_link_libraries(lamina PRIVATE fmt::fmt Threads::Threads ZLIB::ZLIB
  "$<BUILD_INTERFACE:Eigen3::Eigen;nlohmann_json::nlohmann_json;${shared_libraries}>"
  "$<INSTALL_INTERFACE:${shared_library_flags}>")
# GCC 12 merges functions that differ only in what it has proved about their arguments, and so cuts loops short.
target_compile_options(lamina PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-ipa-icf>)
# Otherwise an unoptimised program's copies of our inline functions would stand in for the library's.
target_link_options(lamina PRIVATE LINKER:-Bsymbolic-functions)
# Renaming the namespace keeps our Eigen apart from a user's, which may be built with other flags.
target_compile_definitions(lamina PRIVATE Eigen=lamina_eigen EIGEN_DONT_PARALLELIZE)

file(GLOB cpu_kernels CONFIGURE_DEPENDS cpu/kernels/*.cpp)
# Hidden, so that no inline function built with these flags stands in for a program's own copy.
set(kernel_flags -fno-math-errno -fno-trapping-math -fvisibility=hidden)
# Unoptimised, Eigen's vectors are too slow to debug a program with.
list(APPEND kernel_flags $<$<CONFIG:Debug>:-O2>)
# A value must have the same bits whether or not its product shares a loop with a sum.
list(APPEND kernel_flags -ffp-contract=off)
# GCC 12 finds uninitialised values in its own AVX-512 headers.
list(APPEND kernel_flags $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> -Wno-uninitialized)
if(LAMINA_NATIVE)
  list(APPEND kernel_flags -march=native $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mprefer-vector-width=512>)
endif()
set_source_files_properties(${cpu_kernels} PROPERTIES COMPILE_OPTIONS "${kernel_flags}")

if(LAMINA_CUDA)
  include(cmake/cuda.cmake)
endif()

# Files that hold an stb implementation or libjpeg's macros, or have flags of their own, stay apart.
list(FILTER sources EXCLUDE REGEX "/(stb|jpeg|png)\\.cpp$")
lamina_group_by_folder(${sources} ${cuda_sources})

if(LAMINA_DISTRIBUTED)
  include(cmake/distributed.cmake)
endif()
if(LAMINA_INSTALL)
  include(cmake/install.cmake)
endif()
if(LAMINA_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(LAMINA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
