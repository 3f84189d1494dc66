# The cases and their expected results know no device.
add_library(ppl_kernel_cases STATIC builder.cpp cases.cpp memory.cpp reference.cpp)
target_link_libraries(ppl_kernel_cases PUBLIC ppl_options PRIVATE fmt::fmt)
target_compile_options(ppl_kernel_cases PRIVATE -O1)

ppl_unit_tests(kernels
  SOURCES cpu_test.cpp philox_test.cpp workers_test.cpp
  LIBRARIES ppl_kernel_cases ppl_kernels)

# oneDNN settles on an instruction set once, so each other path takes a process of its own.
function(ppl_kernel_path name tags setting)
  add_test(NAME kernels_${name} COMMAND kernels_tests ${tags})
  set_tests_properties(kernels_${name} PROPERTIES ENVIRONMENT "${setting}")
endfunction()

ppl_kernel_path(avx512 [products] ONEDNN_MAX_CPU_ISA=AVX512_CORE)
ppl_kernel_path(avx2 [cpu] ONEDNN_MAX_CPU_ISA=AVX2)
ppl_kernel_path(baseline [cpu] ONEDNN_MAX_CPU_ISA=SSE41)
ppl_kernel_path(native_bf16 [products] "PPL_BF16_PRODUCTS=native;ONEDNN_MAX_CPU_ISA=AVX512_CORE")
