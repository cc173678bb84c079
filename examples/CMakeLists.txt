find_package(CLI11 REQUIRED)

# What the examples and the benchmark share. It isn't optimised: it runs once, and compiles slowly.
add_library(lamina_program_support OBJECT support/classifier.cpp support/flags.cpp support/json_line.cpp)
lamina_own_target(lamina_program_support)
target_compile_options(lamina_program_support PRIVATE -O0)
target_link_libraries(lamina_program_support
  PUBLIC lamina::lamina fmt::fmt Threads::Threads
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(gradcheck gradcheck.cpp)
lamina_own_target(gradcheck)
target_link_libraries(gradcheck PRIVATE lamina_program_support)

add_executable(mnist mnist.cpp)
lamina_own_target(mnist)
target_compile_definitions(mnist PRIVATE LAMINA_DATA_DIR="${lamina_SOURCE_DIR}/data")
target_link_libraries(mnist PRIVATE lamina_program_support)

add_executable(cifar10 cifar10.cpp)
lamina_own_target(cifar10)
target_compile_definitions(cifar10 PRIVATE LAMINA_DATA_DIR="${lamina_SOURCE_DIR}/data")
target_link_libraries(cifar10 PRIVATE lamina_program_support)

add_executable(custom_op custom_op.cpp)
lamina_own_target(custom_op)
target_link_libraries(custom_op PRIVATE lamina_program_support)
