# The kernel toolkit: misuse that must not compile, what needs nvcc, and the example.

set(toolkit ${CMAKE_CURRENT_LIST_DIR})

# `file` compiles with the first statement, and with the second fails for `reason`.
function(add_misuse_test name compiler file right wrong reason)
  add_test(NAME misuse.${name}
    COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${compiler};-std=c++20;-I${lamina_SOURCE_DIR}/include;${toolkit}/${file}"
            "-DRIGHT=${right}" "-DWRONG=${wrong}" "-DREASON=${reason}" -DNAME=${name} -P ${toolkit}/misuse.cmake)
endfunction()
function(add_host_misuse name right wrong reason)
  add_misuse_test(${name} "${CMAKE_CXX_COMPILER};-fsyntax-only" misuse.cpp "${right}" "${wrong}" "${reason}")
endfunction()

add_host_misuse(element "Buffer<int>(cpu, 1).size()" "Buffer<std::string>(cpu, 1).size()" "Storable")
add_host_misuse(copy "auto heir = std::move(floats)" "auto twin = floats" "deleted")
add_host_misuse(const_view "floats.view().fill(1)" "std::as_const(floats).view().fill(1)" "writable")
add_host_misuse(host_writes "inward.host()[0] = 1" "outward.host()[0] = 1" "read-only|const")
add_host_misuse(device_writes "*outward.lend().data() = 1" "*inward.lend().data() = 1" "read-only|not assignable")
add_host_misuse(host_sets "questions.set(0, 1)" "answers.set(0, 1)" "host_writes")
add_host_misuse(host_gets "answers.entries()" "questions.entries()" "host_reads")
add_host_misuse(put "answers.lend().values().put(0, 1)" "questions.lend().values().put(0, 1)" "to_device")
add_host_misuse(kernel_count "kernel({}, floats.data(), 1)" "kernel({}, floats.data())" "no match")
add_host_misuse(kernel_type "kernel({}, outward.lend().data(), 1)" "kernel({}, inward.lend().data(), 1)" "const float")
add_host_misuse(op_input "call.output<float>()[0] = 1" "call.input<float>(0)[0] = 1" "read-only|const")

if(LAMINA_EXAMPLES)
  foreach(device cpu cuda)
    add_test(NAME custom_op.${device} COMMAND custom_op --device ${device})
    set_tests_properties(custom_op.${device} PROPERTIES
      PASS_REGULAR_EXPRESSION "learned decays: 0\\.20 0\\.60 0\\.85" SKIP_REGULAR_EXPRESSION "no GPU can be used")
  endforeach()
endif()

# nvcc is run by hand, which keeps .cu files out of the compilation database that clang-tidy reads.
separate_arguments(host_flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
list(TRANSFORM host_flags PREPEND -Xcompiler=)
set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} ${host_flags})
set(generated ${CMAKE_CURRENT_BINARY_DIR}/toolkit)
file(MAKE_DIRECTORY ${generated})
if(LAMINA_CUDA AND CUDAToolkit_NVCC_EXECUTABLE AND NOT LAMINA_NVCC_STATUS STREQUAL "0")
  execute_process(COMMAND ${nvcc} -ptx ${toolkit}/image.cu -o ${generated}/trial.ptx
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  set(LAMINA_NVCC_STATUS ${status} CACHE INTERNAL "0 if nvcc works with the C++ compiler")
endif()
if(NOT LAMINA_CUDA OR NOT LAMINA_NVCC_STATUS STREQUAL "0")
  add_test(NAME nvcc COMMAND ${CMAKE_COMMAND} -E echo "no working nvcc")
  set_tests_properties(nvcc PROPERTIES SKIP_REGULAR_EXPRESSION ".")
  return()
endif()

function(add_device_misuse name right wrong reason)
  add_misuse_test(${name} "${nvcc};-ptx;-o;${generated}/${name}.ptx" misuse.cu "${right}" "${wrong}" "${reason}")
endfunction()
add_device_misuse(launch_count "launch(scale, {}, floats, 2.0F)" "launch(scale, {}, floats)" "no instance")
add_device_misuse(launch_type "launch(scale, {}, floats, 2.0F)" "launch(scale, {}, doubles, 2.0F)" "no instance")
add_device_misuse(take "launch(take<Direction::both>, {}, both.lend())"
  "launch(take<Direction::to_host>, {}, answers.lend())" "no instance")

add_test(NAME nvcc.network
  COMMAND ${nvcc} -std=c++20 -I${lamina_SOURCE_DIR}/include -c ${toolkit}/network.cu -o ${generated}/network.o)

# Embeds image.cu as the array `format`_image.
function(embed_image format architecture)
  add_custom_command(OUTPUT ${generated}/${format}_image.h
    COMMAND ${nvcc} -${format} -arch=${architecture} ${toolkit}/image.cu -o image.${format}
    COMMAND ${CUDAToolkit_BIN_DIR}/bin2c --const --static --name ${format}_image image.${format} > ${format}_image.h
    DEPENDS ${toolkit}/image.cu
    WORKING_DIRECTORY ${generated})
endfunction()
embed_image(ptx compute_75)
embed_image(cubin sm_90)
embed_image(fatbin all-major)

# Hopper runs the code as it is, and every other GPU compiles the PTX.
add_custom_command(OUTPUT ${generated}/nvcc_test.o
  COMMAND ${nvcc} -std=c++20 --Werror all-warnings -gencode arch=compute_75,code=compute_75
          -gencode arch=compute_90,code=sm_90 -Xcompiler=-fPIC,-iquote${lamina_SOURCE_DIR}
          -I${lamina_SOURCE_DIR}/include -I${generated}
          "-I$<JOIN:$<TARGET_PROPERTY:GTest::gtest,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
          -MD -MF ${generated}/nvcc_test.d -c ${toolkit}/nvcc_test.cu -o ${generated}/nvcc_test.o
  DEPENDS ${toolkit}/nvcc_test.cu ${generated}/ptx_image.h ${generated}/cubin_image.h ${generated}/fatbin_image.h
  DEPFILE ${generated}/nvcc_test.d
  COMMAND_EXPAND_LISTS VERBATIM)
target_sources(tests PRIVATE ${generated}/nvcc_test.o)
