cmake_minimum_required(VERSION 3.22)
project(lamina VERSION 0.2.0 DESCRIPTION "A small C++20 library for training neural networks" LANGUAGES CXX)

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

function(lamina_require what found least)
  if(found VERSION_LESS least)
    message(FATAL_ERROR "Lamina needs ${what} ${least} or later, but found ${found}")
  endif()
endfunction()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  lamina_require(GCC ${CMAKE_CXX_COMPILER_VERSION} 11)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  lamina_require(Clang ${CMAKE_CXX_COMPILER_VERSION} 16)
endif()

find_package(CUDAToolkit QUIET)
set(has_cuda ${CUDAToolkit_FOUND})
if(has_cuda AND CUDAToolkit_VERSION VERSION_LESS 12.8)
  set(has_cuda OFF)
  string(CONCAT advice "The CUDA Toolkit in ${CUDAToolkit_BIN_DIR} is ${CUDAToolkit_VERSION}, but Lamina's GPU backend "
    "needs 12.8 or later. Install cuda-toolkit-12-8 or cuda-toolkit-13-0 from developer.nvidia.com/cuda-downloads, and "
    "configure a new build folder with -DCUDAToolkit_ROOT set to it.")
  if(LAMINA_CUDA)
    message(FATAL_ERROR ${advice})
  elseif(NOT DEFINED LAMINA_CUDA)
    message(WARNING "${advice} This build is for the CPU only.")
  endif()
endif()
option(LAMINA_CUDA "Build the GPU backend" ${has_cuda})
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
option(LAMINA_NATIVE "Compile the CPU's kernels only for this machine, instead of for every level" OFF)
option(LAMINA_WERROR "Treat warnings as errors" OFF)
message(STATUS "Lamina: GPU backend ${LAMINA_CUDA}, distributed training ${LAMINA_DISTRIBUTED}")

# Asked for 3.4, Eigen 5 would refuse.
find_package(Eigen3 REQUIRED NO_MODULE)
lamina_require(Eigen ${Eigen3_VERSION} 3.4)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Iconv REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(LAMINA_STB_INCLUDE_DIR stb/stb_image.h REQUIRED)
find_path(LAMINA_PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_path(LAMINA_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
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

function(lamina_library_code target)
  lamina_own_target(${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${lamina_SOURCE_DIR}/include>)
  target_compile_options(${target} PRIVATE
    # A parent project without a build type would otherwise get a library that is many times slower.
    $<$<CONFIG:>:-O3>
    # A value must have the same bits on every processor, and whether or not its product shares a loop with a sum.
    -ffp-contract=off
    # GCC 12 merges functions that differ only in what it has proved about their arguments, and so cuts loops short.
    $<$<CXX_COMPILER_ID:GNU>:-fno-ipa-icf>)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# A library that users link as lamina::`name`.
function(lamina_library target name)
  add_library(${target} ${ARGN})
  add_library(lamina::${name} ALIAS ${target})
  lamina_library_code(${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} DEFINE_SYMBOL "" INSTALL_RPATH $ORIGIN
    CXX_VISIBILITY_PRESET default SOVERSION ${lamina_VERSION_MAJOR}.${lamina_VERSION_MINOR})
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS framework/*.cpp layers/*.cpp data/*.cpp onnx/*.cpp cpu/*.cpp)
list(FILTER sources EXCLUDE REGEX "/cpu/kernels/[^/]*$")
lamina_library(lamina lamina ${sources} backends.cpp)
target_include_directories(lamina SYSTEM PRIVATE
  ${LAMINA_STB_INCLUDE_DIR} ${LAMINA_PROTOZERO_INCLUDE_DIR} ${LAMINA_DLPACK_INCLUDE_DIR})
target_link_libraries(lamina PRIVATE fmt::fmt Iconv::Iconv Threads::Threads ZLIB::ZLIB
  "$<BUILD_INTERFACE:nlohmann_json::nlohmann_json;${shared_libraries}>"
  "$<INSTALL_INTERFACE:${shared_library_flags}>")
# Otherwise an unoptimised program's copies of our inline functions would stand in for the library's.
target_link_options(lamina PRIVATE LINKER:-Bsymbolic-functions)
set_property(SOURCE backends.cpp APPEND PROPERTY COMPILE_DEFINITIONS LAMINA_VERSION="${PROJECT_VERSION}")

include(cmake/cpu.cmake)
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
