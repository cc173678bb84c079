# What users write, built the way they build it: with the compiler alone.

file(GLOB design_programs CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/programs/*.cpp)
set(design_functions ${design_programs})
list(FILTER design_functions EXCLUDE REGEX "lenet.cpp$")
target_sources(tests PRIVATE ${design_functions})
lamina_group_by_folder(${design_functions})

set(design_output ${CMAKE_CURRENT_BINARY_DIR}/design)
file(MAKE_DIRECTORY ${design_output})
set(plain_compiler ${CMAKE_CXX_COMPILER} -std=c++20 -I${lamina_SOURCE_DIR}/include)

# A constant network that doesn't fit fails to compile, and the diagnostic gives the reason.
function(add_misfit_test name network reason)
  add_test(NAME misfit.${name}
    COMMAND ${plain_compiler} -fsyntax-only "-DNETWORK=${network}" ${CMAKE_CURRENT_LIST_DIR}/misfit.cpp)
  set_tests_properties(misfit.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${reason}.*error|error.*${reason}")
endfunction()
add_test(NAME misfit.none COMMAND ${plain_compiler} -fsyntax-only ${CMAKE_CURRENT_LIST_DIR}/misfit.cpp)
add_misfit_test(kernel "input(1, 4, 4) | conv2d(2, 5)" "the padded input is smaller than the kernel")
add_misfit_test(rank "input(1, 4, 4) | flatten() | max_pool2d(2)" "the input needs a channel axis")
add_misfit_test(residual "input(4) | residual(linear(5))" "the body and the shortcut give different shapes")

add_test(NAME design.no_eigen_symbols COMMAND ${CMAKE_NM} --demangle --extern-only $<TARGET_FILE:lamina>)
set_tests_properties(design.no_eigen_symbols PROPERTIES FAIL_REGULAR_EXPRESSION "Eigen::")

# A static library needs its dependencies named too, which is CMake's job.
if(NOT BUILD_SHARED_LIBS)
  return()
endif()

# Nor is our renamed copy exported.
add_test(NAME design.no_exported_eigen COMMAND ${CMAKE_NM} --dynamic --demangle $<TARGET_FILE:lamina>)
set_tests_properties(design.no_exported_eigen PROPERTIES FAIL_REGULAR_EXPRESSION "[Ee]igen::")

# Builds `name` from the sources that follow, for the tests that require the fixture of that name.
function(add_plain_build name)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}") # such as sanitizers
  add_test(NAME design.${name}.build
    COMMAND ${plain_compiler} ${flags} ${ARGN} -o ${design_output}/${name}
            -L$<TARGET_FILE_DIR:lamina> -llamina -Wl,-rpath,$<TARGET_FILE_DIR:lamina>)
  set_tests_properties(design.${name}.build PROPERTIES FIXTURES_SETUP ${name})
endfunction()

add_plain_build(lenet ${design_programs})
add_test(NAME design.lenet
  COMMAND ${CMAKE_COMMAND} -DDATA=${lamina_SOURCE_DIR}/data/mnist-sample
          -P ${CMAKE_CURRENT_LIST_DIR}/run_lenet.cmake
  WORKING_DIRECTORY ${design_output})
set_tests_properties(design.lenet PROPERTIES FIXTURES_REQUIRED lenet)

add_plain_build(long_chain ${CMAKE_CURRENT_LIST_DIR}/long_chain.cpp)
add_test(NAME design.long_chain COMMAND ${design_output}/long_chain)
set_tests_properties(design.long_chain PROPERTIES FIXTURES_REQUIRED long_chain FAIL_REGULAR_EXPRESSION ".")
