# The cases and their expected results know no device.
add_library(ppl_kernel_cases STATIC builder.cpp cases.cpp map_cases.cpp memory.cpp reference.cpp
  routing_cases.cpp)
target_link_libraries(ppl_kernel_cases PUBLIC ppl_map_programs PRIVATE fmt::fmt)
target_compile_options(ppl_kernel_cases PRIVATE -O1)
ppl_compile_in_batches(ppl_kernel_cases)

add_library(ppl_cpu_checks OBJECT cpu_test.cpp)
target_link_libraries(ppl_cpu_checks PUBLIC ppl_test_main ppl_kernel_cases ppl_kernels)
target_compile_options(ppl_cpu_checks PRIVATE -O1)

ppl_unit_tests(kernels SOURCES philox_test.cpp workers_test.cpp LIBRARIES ppl_cpu_checks)

# oneDNN settles on an instruction set once, so each other path takes a process of its own.
function(ppl_kernel_path name tags setting)
  add_test(NAME kernels_${name} COMMAND kernels_tests ${tags})
  set_tests_properties(kernels_${name} PROPERTIES ENVIRONMENT "${setting}")
endfunction()

ppl_kernel_path(avx512 [products] ONEDNN_MAX_CPU_ISA=AVX512_CORE)
ppl_kernel_path(avx2 [cpu] ONEDNN_MAX_CPU_ISA=AVX2)
ppl_kernel_path(baseline [cpu] ONEDNN_MAX_CPU_ISA=SSE41)
ppl_kernel_path(native_bf16 [products] "PPL_BF16_PRODUCTS=native;ONEDNN_MAX_CPU_ISA=AVX512_CORE")

# The AVX-512 products on emulated instructions, so that a machine with only AVX2 tests them too.
file(STRINGS /proc/cpuinfo has_avx2 REGEX " avx2 " LIMIT_COUNT 1)
if(has_avx2)
  set(products ${PROJECT_SOURCE_DIR}/kernels/cpu/products)
  add_executable(emulated_avx512_tests
    avx512/core.cpp ${products}/avx512.cpp ${products}/avx512_packing.cpp)
  target_include_directories(emulated_avx512_tests PRIVATE avx512)
  target_compile_definitions(emulated_avx512_tests PRIVATE PPL_AVX512=)
  target_compile_options(emulated_avx512_tests PRIVATE -O1 -mavx2 -mfma -Wno-psabi)
  target_link_libraries(emulated_avx512_tests PRIVATE ppl_cpu_checks)
  add_test(NAME kernels_emulated_avx512 COMMAND emulated_avx512_tests [products])
endif()
