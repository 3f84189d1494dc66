# What tests/gpu runs on a real GPU: the tests that need nothing of the stand-in.
set(tests ppl_cuda_kernel_tests ppl_cuda_product_tests ppl_cuda_transport_tests)

add_library(ppl_describe_test OBJECT describe_test.cpp)
target_link_libraries(ppl_describe_test PUBLIC ppl_cuda_headers ppl_test_main fmt::fmt)
target_compile_options(ppl_describe_test PRIVATE -O0)
list(APPEND tests ppl_describe_test)

add_executable(gpu_tests)
target_link_libraries(gpu_tests PRIVATE ${tests} ppl_gpu)

# The command, with streams that stall at random.
add_library(ppl_delays OBJECT delays.cpp)
target_link_libraries(ppl_delays PUBLIC ppl_cuda_headers)
target_link_options(ppl_delays INTERFACE LINKER:--wrap=cudaMemcpyAsync,--wrap=cudaStreamWaitEvent)
add_executable(ppl_delayed)
target_link_libraries(ppl_delayed PRIVATE ppl_command ppl_delays ppl_gpu)
set_target_properties(ppl_delayed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(with_shared ${PROJECT_SOURCE_DIR}/tests/shared/with_shared)
set(executables $<TARGET_FILE:ppl> $<TARGET_FILE:ppl_delayed> $<TARGET_FILE:gpu_tests>)

add_custom_target(gpu_pack
  COMMAND ${with_shared} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/pack.py
          ${PROJECT_BINARY_DIR}/gpu_pack ${executables}
  VERBATIM)
add_dependencies(gpu_pack ppl ppl_delayed gpu_tests)

# What `tests/gpu --rehearse` needs: the pack, and its three executables on the stand-in.
add_executable(gpu_tests_emulated EXCLUDE_FROM_ALL)
target_link_libraries(gpu_tests_emulated PRIVATE ${tests} ppl_gpu_emulated)
add_executable(ppl_delayed_emulated EXCLUDE_FROM_ALL)
target_link_libraries(ppl_delayed_emulated PRIVATE ppl_command ppl_delays ppl_gpu_emulated)
set_target_properties(gpu_tests_emulated ppl_delayed_emulated PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:ppl_emulated>)
add_custom_target(gpu_rehearsal)
add_dependencies(gpu_rehearsal gpu_pack gpu_tests_emulated ppl_delayed_emulated ppl_emulated)

add_test(NAME cuda_pack
  COMMAND ${with_shared} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_pack.py
          ${executables})
set_tests_properties(cuda_pack PROPERTIES LABELS cuda SKIP_RETURN_CODE 77
  ENVIRONMENT PPL_BUILD=${PROJECT_BINARY_DIR})
