# The GPU backend is plain C++. Its kernels are embedded as text and compiled by NVRTC at run time.
find_package(CUDAToolkit 12.8 REQUIRED)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS cuda/*.cpp)
file(GLOB kernel_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} cuda/kernels/*.cuh)
list(APPEND kernel_files framework/graph/functions.hpp framework/graph/im2col_layout.hpp
  framework/graph/sort_key.hpp framework/graph/stencils.hpp)

set(embedded ${PROJECT_BINARY_DIR}/generated/kernel_files.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${kernel_files}" -DOUTPUT=${embedded} -P cmake/embed.cmake
  DEPENDS ${kernel_files} cmake/embed.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)
set_source_files_properties(${embedded} PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)

target_sources(lamina PRIVATE ${cuda_sources} ${embedded})
# cuBLAS and NVRTC are loaded on first use: linking them would slow every start and need them everywhere.
target_link_libraries(lamina PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
set_property(SOURCE backends.cpp APPEND PROPERTY COMPILE_DEFINITIONS LAMINA_CUDA)
set_source_files_properties(cuda/runtime/shared_library.cpp PROPERTIES
  COMPILE_DEFINITIONS LAMINA_TOOLKIT_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
