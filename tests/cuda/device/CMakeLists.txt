# The command, on the stand-in. It stays out of bin/, so that it is never taken for the product.
add_executable(ppl_emulated)
target_link_libraries(ppl_emulated PRIVATE ppl_command ppl_gpu_emulated)
set_target_properties(ppl_emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# tests/cuda/real links these objects to NVIDIA's libraries.
add_library(ppl_cuda_transport_tests OBJECT transport_test.cpp)
target_link_libraries(ppl_cuda_transport_tests PUBLIC ppl_test_main ppl_runtime)
target_compile_options(ppl_cuda_transport_tests PRIVATE -O1)

ppl_unit_tests(cuda_device
  SOURCES device_test.cpp standin_test.cpp
  LIBRARIES ppl_cuda_transport_tests ppl_gpu_emulated)
set_tests_properties(cuda_device PROPERTIES LABELS cuda)

# emulated_test(NAME GPUS COMMAND...) runs a command in which $PPL is ppl_emulated.
function(emulated_test name gpus)
  set(environment
    PPL=$<TARGET_FILE:ppl_emulated>
    PPL_DEVICE_TESTS=$<TARGET_FILE:cuda_device_tests>
    PPL_STANDIN_GPUS=${gpus}
    PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli)
  add_test(NAME cuda_${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(cuda_${name} PROPERTIES
    ENVIRONMENT "${environment}" LABELS cuda SKIP_RETURN_CODE 77 FIXTURES_REQUIRED speeds)
endfunction()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
foreach(name runs machines processes)
  emulated_test(${name} 4 ${Python3_EXECUTABLE} -B tests/cuda/device/test_${name}.py)
endforeach()

set(test ppl_emulated test --device cuda)
set(same_bits ${test} tests/programs/same_bits.ppl --set)
emulated_test(pitfalls 4 ${test} tests/cuda/device/pitfalls.ppl)
emulated_test(fused 2 ${test} tests/cuda/device/fused.ppl)
set_tests_properties(cuda_fused PROPERTIES FAIL_REGULAR_EXPRESSION "planned for cuDNN")
emulated_test(generation 8 ${test} tests/programs/generation.ppl)
emulated_test(merging 4 ${test} tests/programs/merging.ppl)
# The largest mesh has a GPU for each rank, since copies add a group of three in another order.
emulated_test(same_bits_over_nccl 45 ${same_bits} cases=0..8)
emulated_test(same_bits_on_one_gpu 1 ${same_bits} cases=8..12)
emulated_test(same_bits_on_two_gpus 2 ${same_bits} cases=12..16)
emulated_test(meshes_over_nccl 16 ${test} tests/cuda/device/meshes.ppl --set cases=0..2)
emulated_test(meshes_on_two_gpus 2 ${test} tests/cuda/device/meshes.ppl --set cases=2..4)
emulated_test(reference 4 ${PROJECT_SOURCE_DIR}/tests/shared/with_shared
  sh -c [[exec "$PPL" test --device cuda "$0" --set "shared=\"$PPL_SHARED\""]]
  tests/cuda/device/reference.ppl)
