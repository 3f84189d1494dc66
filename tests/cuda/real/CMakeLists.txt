# What tests/gpu runs on a real GPU: the tests that need nothing of the stand-in.
set(tests ppl_cuda_kernel_tests ppl_cuda_product_tests ppl_cuda_transport_tests)

add_executable(gpu_tests describe_test.cpp)
target_link_libraries(gpu_tests PRIVATE ${tests} ppl_gpu)
target_compile_options(gpu_tests PRIVATE -O0)

# The command, with streams that stall at random.
add_executable(ppl_delayed delays.cpp)
target_link_libraries(ppl_delayed PRIVATE ppl_command ppl_gpu)
target_link_options(ppl_delayed PRIVATE LINKER:--wrap=cudaMemcpyAsync,--wrap=cudaStreamWaitEvent)

# The command itself. The pack's executables ask less of libstdc++ than the build's has: its copy
# can't be packed, since that needs a C library as new as the build's.
add_executable(ppl_packed)
target_link_libraries(ppl_packed PRIVATE ppl_command ppl_gpu)
set_target_properties(ppl_packed PROPERTIES OUTPUT_NAME ppl)
set_target_properties(ppl_packed ppl_delayed PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(wait _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)
  add_library(ppl_older_libstdcxx OBJECT older_libstdcxx.cpp)
  target_compile_definitions(ppl_older_libstdcxx PRIVATE "WAIT_SYMBOL=\"${wait}\"")
  target_link_options(ppl_older_libstdcxx INTERFACE LINKER:--wrap=${wait})
  foreach(executable ppl_packed ppl_delayed gpu_tests)
    target_link_libraries(${executable} PRIVATE ppl_older_libstdcxx)
  endforeach()
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(with_shared ${PROJECT_SOURCE_DIR}/tests/shared/with_shared)
set(executables $<TARGET_FILE:ppl_packed> $<TARGET_FILE:ppl_delayed> $<TARGET_FILE:gpu_tests>)

add_custom_target(gpu_pack
  COMMAND ${with_shared} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/pack.py
          ${PROJECT_BINARY_DIR}/gpu_pack ${executables}
  VERBATIM)
add_dependencies(gpu_pack ppl_packed ppl_delayed gpu_tests)

# What `tests/gpu --rehearse` needs: the pack, and the two executables on the stand-in.
add_executable(gpu_tests_emulated EXCLUDE_FROM_ALL)
target_link_libraries(gpu_tests_emulated PRIVATE ${tests} ppl_gpu_emulated)
set_target_properties(gpu_tests_emulated PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:ppl_emulated>)
add_custom_target(gpu_rehearsal)
add_dependencies(gpu_rehearsal gpu_pack gpu_tests_emulated ppl_emulated)

add_test(NAME cuda_pack
  COMMAND ${with_shared} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_pack.py
          ${executables})
set_tests_properties(cuda_pack PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)
