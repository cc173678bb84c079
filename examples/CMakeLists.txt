find_package(CLI11 REQUIRED)

# What the examples and the benchmark share. It isn't optimised: it runs once, and compiles slowly.
add_library(lamina_program_support OBJECT
  support/classifier.cpp support/digits.cpp support/flags.cpp support/json_line.cpp support/settings.cpp
  support/text.cpp)
lamina_own_target(lamina_program_support)
target_compile_options(lamina_program_support PRIVATE -O0)
target_compile_definitions(lamina_program_support PUBLIC LAMINA_DATA_DIR="${lamina_SOURCE_DIR}/data")
target_link_libraries(lamina_program_support
  PUBLIC lamina::lamina fmt::fmt Threads::Threads
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

foreach(example IN ITEMS cifar10 ctc custom_op field finetune gan gradcheck images mnist pinn ppo segment table transformer vae)
  add_executable(${example} ${example}.cpp)
  lamina_own_target(${example})
  target_compile_options(${example} PRIVATE -O1) # they only trace; the library does the work
  target_link_libraries(${example} PRIVATE lamina_program_support)
endforeach()

target_sources(cifar10 PRIVATE cifar10/speedrun.cpp)
target_link_libraries(cifar10 PRIVATE Eigen3::Eigen)

find_library(LAMINA_PCRE2_LIBRARY pcre2-8 REQUIRED)
target_sources(finetune PRIVATE finetune/hugging_face.cpp finetune/tokenizer.cpp)
target_link_libraries(finetune PRIVATE nlohmann_json::nlohmann_json ${LAMINA_PCRE2_LIBRARY})

if(LAMINA_DISTRIBUTED)
  foreach(example IN ITEMS cifar10 mnist)
    target_link_libraries(${example} PRIVATE lamina::distributed)
    target_compile_definitions(${example} PRIVATE LAMINA_DISTRIBUTED)
  endforeach()
endif()
