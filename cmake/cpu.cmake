# The CPU's kernels, once for each level of vector instructions. cpu/level.cpp picks one at run time.
if(LAMINA_NATIVE)
  set(lamina_levels native)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(lamina_levels sse2 avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(lamina_levels neon)
else()
  set(lamina_levels plain)
endif()
set(avx2_flags -mavx2 -mfma -mbmi -mbmi2)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
set(native_flags -march=native $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mprefer-vector-width=512>)

file(GLOB cpu_kernels CONFIGURE_DEPENDS cpu/kernels/*.cpp)
foreach(level IN LISTS lamina_levels)
  set(table lamina_kernels_${level})
  add_library(${table} OBJECT ${cpu_kernels})
  lamina_library_code(${table})
  target_link_libraries(${table} PRIVATE Eigen3::Eigen fmt::fmt)
  target_compile_definitions(${table} PRIVATE LAMINA_LEVEL_TABLE=${table} EIGEN_DONT_PARALLELIZE)
  target_compile_options(${table} PRIVATE ${${level}_flags} -fno-math-errno -fno-trapping-math -fvisibility=hidden
    # Unoptimised, they are too slow to debug a program with.
    $<$<CONFIG:Debug>:-O2>
    # objcopy needs machine code, and symbols that it can make local.
    -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>
    # GCC 12 finds uninitialised values in its own AVX-512 headers.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> -Wno-uninitialized)

  # A linker keeps one copy of each inline function. With all symbols but the table made local, it can't put this
  # level's copy in place of another's, or of a program's that uses Eigen too.
  set(sealed ${PROJECT_BINARY_DIR}/generated/${table}$<CONFIG>.o)
  add_custom_command(OUTPUT ${sealed}
    COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:${table}> -o ${sealed}
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --keep-global-symbol=${table}
      # With a flag of its own, AddressSanitizer would register the program's globals again.
      --keep-global-symbol=___asan_globals_registered ${sealed}
    DEPENDS ${table} $<TARGET_OBJECTS:${table}>
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(lamina PRIVATE ${sealed})
endforeach()

list(JOIN lamina_levels ")LAMINA_LEVEL(" listed)
target_compile_definitions(lamina PRIVATE "LAMINA_LEVELS=LAMINA_LEVEL(${listed})")
