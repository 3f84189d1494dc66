# The stand-ins of cuBLASLt and cuDNN, which are linked wherever that of the runtime is.
add_library(ppl_standin_products OBJECT
  standin/arithmetic.cpp
  standin/cublaslt.cpp
  standin/cudnn.cpp
  standin/fusion.cpp
  standin/interpreter.cpp)
target_link_libraries(ppl_standin_products PRIVATE ppl_cuda_headers ppl_options fmt::fmt)
set_source_files_properties(standin/cublaslt.cpp standin/cudnn.cpp standin/fusion.cpp
  PROPERTIES COMPILE_OPTIONS -O1)
target_sources(ppl_standin INTERFACE $<TARGET_OBJECTS:ppl_standin_products>)

add_library(ppl_cuda_product_cases STATIC cases.cpp)
target_link_libraries(ppl_cuda_product_cases PUBLIC ppl_kernel_cases)
target_compile_options(ppl_cuda_product_cases PRIVATE -O1)

# These call only the CUDA runtime, so the same objects run on the stand-in and on a real GPU.
add_library(ppl_cuda_product_tests OBJECT products_test.cpp)
target_link_libraries(ppl_cuda_product_tests
  PUBLIC ppl_cuda_product_cases ppl_test_gpu ppl_test_main)
target_compile_options(ppl_cuda_product_tests PRIVATE -O0)

ppl_unit_tests(cuda_products
  SOURCES refusals_test.cpp
  LIBRARIES ppl_cuda_product_tests ppl_standin)

# cuDNN suggests no engine unless some libcuda.so.1 is loaded.
find_library(CUDA_STUB_LIBRARY cuda
  PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} PATH_SUFFIXES stubs NO_DEFAULT_PATH REQUIRED)
add_custom_command(OUTPUT fake_driver.cpp DEPENDS fake_driver.cmake
  COMMAND ${CMAKE_COMMAND} -D NM=${CMAKE_NM} -D STUB=${CUDA_STUB_LIBRARY} -D SOURCE=fake_driver.cpp
    -P ${CMAKE_CURRENT_SOURCE_DIR}/fake_driver.cmake)
add_library(ppl_fake_driver SHARED fake_driver.cpp)
target_compile_options(ppl_fake_driver PRIVATE -O0)
set_target_properties(ppl_fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

# A library with no name of its own, which can be copied under any.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(ppl_empty_library MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)

ppl_unit_tests(cuda_libraries
  SOURCES open_library_test.cpp real_libraries_test.cpp
  LIBRARIES ppl_cuda_product_cases ppl_cuda_host ppl_cuda_kernels)
add_dependencies(cuda_libraries_tests ppl_empty_library ppl_fake_driver)
target_compile_definitions(cuda_libraries_tests PRIVATE
  PPL_EMPTY_LIBRARY="$<TARGET_FILE:ppl_empty_library>"
  PPL_FAKE_DRIVER="$<TARGET_FILE:ppl_fake_driver>")

set_tests_properties(cuda_products cuda_libraries PROPERTIES LABELS cuda)
