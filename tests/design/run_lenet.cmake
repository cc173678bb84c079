# Runs ./lenet on DATA twice. It must learn, and although it names no seed, save the same bytes both times.

foreach(run first second)
  file(REMOVE lenet.safetensors)
  execute_process(COMMAND ./lenet ${DATA} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  file(SHA256 lenet.safetensors ${run})
endforeach()
if(NOT output MATCHES "9[4-9]\\.[0-9]+%[^%]*$")
  message(FATAL_ERROR "The last accuracy is under 94%:\n${output}")
endif()
if(NOT first STREQUAL second)
  message(FATAL_ERROR "Two runs saved different weights")
endif()
