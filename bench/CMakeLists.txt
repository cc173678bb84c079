add_executable(bench bench.cpp)
lamina_own_target(bench)
target_link_libraries(bench PRIVATE lamina_program_support)
