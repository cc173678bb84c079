foreach(program bench memory ops)
  add_executable(${program} ${program}.cpp)
  lamina_own_target(${program})
  target_link_libraries(${program} PRIVATE lamina_program_support)
endforeach()

# A peer, built only on request: apt-get install libdlib-dev libopenblas-dev
find_library(DLIB_LIBRARY dlib)
find_library(OPENBLAS_LIBRARY openblas)
if(DLIB_LIBRARY AND OPENBLAS_LIBRARY)
  add_executable(dlib_step EXCLUDE_FROM_ALL peers/dlib_step.cpp)
  target_compile_options(dlib_step PRIVATE -march=native)
  target_link_libraries(dlib_step PRIVATE ${DLIB_LIBRARY} ${OPENBLAS_LIBRARY} Threads::Threads)
endif()
