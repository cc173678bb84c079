# The programs and scripts, run as users run them.
function(lamina_program_test name)
  add_test(NAME ${name} COMMAND python3 -B ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}_test.py --verbose)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${ARGN}" TIMEOUT 600)
endfunction()

lamina_program_test(check_includes)
lamina_program_test(compare)
lamina_program_test(get_data)
lamina_program_test(setup)
if(LAMINA_EXAMPLES)
  lamina_program_test(mnist MNIST=$<TARGET_FILE:mnist>)
  lamina_program_test(cifar10 CIFAR10=$<TARGET_FILE:cifar10>)
  lamina_program_test(gradcheck GRADCHECK=$<TARGET_FILE:gradcheck>)
  lamina_program_test(images IMAGES=$<TARGET_FILE:images>)
  lamina_program_test(generative
    VAE=$<TARGET_FILE:vae> GAN=$<TARGET_FILE:gan> TRANSFORMER=$<TARGET_FILE:transformer>)
  lamina_program_test(bench BENCH=$<TARGET_FILE:bench>)
endif()
