# These two call only the CUDA runtime, so the same objects run on the stand-in and on a real GPU.
add_library(ppl_test_gpu STATIC test_gpu.cpp)
target_link_libraries(ppl_test_gpu PUBLIC ppl_kernel_cases ppl_cuda_headers ppl_cuda_workspace)
target_compile_options(ppl_test_gpu PRIVATE -O1)

add_library(ppl_cuda_kernel_tests OBJECT huge_test.cpp kernels_test.cpp partition_cases.cpp)
target_link_libraries(ppl_cuda_kernel_tests PUBLIC ppl_test_gpu ppl_test_main)
target_compile_options(ppl_cuda_kernel_tests PRIVATE -O1)

set_source_files_properties(emulator_test.cpp PROPERTIES
  COMPILE_OPTIONS "${as_emulated};-fno-sanitize=thread")
ppl_unit_tests(cuda_kernels SOURCES emulator_test.cpp LIBRARIES ppl_cuda_kernel_tests ppl_standin)
add_test(NAME cuda_kernels_huge COMMAND cuda_kernels_tests [huge])
set_tests_properties(cuda_kernels_huge PROPERTIES ENVIRONMENT PPL_EMULATED_BLOCKS=4)

# The rest looks at what nvcc makes.
ppl_unit_tests(cuda_loading
  SOURCES loading_test.cpp ${PROJECT_SOURCE_DIR}/kernels/cuda/loading.cpp
    $<TARGET_OBJECTS:ppl_cuda_kernels>
  LIBRARIES ppl_cuda_workspace ppl_cudart)
target_link_options(cuda_loading_tests PRIVATE
  LINKER:--wrap=__cudaRegisterFunction,--wrap=cudaFuncGetAttributes)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(python ${Python3_EXECUTABLE} -B)
add_test(NAME cuda_compiled_code COMMAND ${python}
  ${CMAKE_CURRENT_SOURCE_DIR}/test_compiled_code.py $<TARGET_FILE:ppl_cuda_kernels>)
add_test(NAME cuda_finding COMMAND ${python}
  ${CMAKE_CURRENT_SOURCE_DIR}/test_finding_cuda.py ${CMAKE_COMMAND} ${CMAKE_GENERATOR})

set_tests_properties(cuda_kernels cuda_kernels_huge cuda_loading cuda_compiled_code cuda_finding
  PROPERTIES LABELS cuda)
