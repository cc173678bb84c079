# The programs and scripts, run as users run them.
function(lamina_program_test name)
  add_test(NAME ${name} COMMAND python3 -B ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}_test.py --verbose)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${ARGN}" TIMEOUT 600)
endfunction()

lamina_program_test(check_includes)
lamina_program_test(compare)
lamina_program_test(get_data)
lamina_program_test(setup)
lamina_program_test(tables)
lamina_program_test(docs CXX=${CMAKE_CXX_COMPILER} LIBRARY=$<TARGET_FILE:lamina>
  NVCC=$<$<STREQUAL:${LAMINA_NVCC_STATUS},0>:${CUDAToolkit_NVCC_EXECUTABLE}>)
if(LAMINA_INSTALL AND PROJECT_IS_TOP_LEVEL)
  lamina_program_test(packaging BUILD=${lamina_BINARY_DIR} CXX=${CMAKE_CXX_COMPILER} "CXXFLAGS=${CMAKE_CXX_FLAGS}")
endif()
if(LAMINA_EXAMPLES)
  lamina_program_test(mnist MNIST=$<TARGET_FILE:mnist>)
  lamina_program_test(cifar10 CIFAR10=$<TARGET_FILE:cifar10>)
  lamina_program_test(table TABLE=$<TARGET_FILE:table>)
  lamina_program_test(gradcheck GRADCHECK=$<TARGET_FILE:gradcheck>)
  lamina_program_test(images IMAGES=$<TARGET_FILE:images>)
  lamina_program_test(generative
    CTC=$<TARGET_FILE:ctc> VAE=$<TARGET_FILE:vae> GAN=$<TARGET_FILE:gan> TRANSFORMER=$<TARGET_FILE:transformer>)
  lamina_program_test(applications PPO=$<TARGET_FILE:ppo> PINN=$<TARGET_FILE:pinn> SEGMENT=$<TARGET_FILE:segment>
    FIELD=$<TARGET_FILE:field> FINETUNE=$<TARGET_FILE:finetune>)
  lamina_program_test(bench BENCH=$<TARGET_FILE:bench> OPS=$<TARGET_FILE:ops>)
endif()
