# Runs COMMAND with each statement in turn, so that a failure can only be the wrong statement's.
function(compile statement)
  # nvcc splits a definition on its command line at commas.
  set(header ${CMAKE_CURRENT_BINARY_DIR}/toolkit/${NAME}.h)
  file(WRITE ${header} "#define STATEMENT ${statement}\n")
  execute_process(COMMAND ${COMMAND} -include ${header} RESULT_VARIABLE status ERROR_VARIABLE log)
  set(status ${status} PARENT_SCOPE)
  set(log "${log}" PARENT_SCOPE)
endfunction()

compile("${RIGHT}")
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${RIGHT} should compile:\n${log}")
endif()
compile("${WRONG}")
if(status EQUAL 0 OR NOT log MATCHES "${REASON}")
  message(FATAL_ERROR "${WRONG} should fail to compile, with \"${REASON}\":\n${log}")
endif()
