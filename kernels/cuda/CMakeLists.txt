# A machine with no toolkit still plans for GPUs.
add_library(ppl_cuda_workspace STATIC
  workspace.cpp)
target_link_libraries(ppl_cuda_workspace PUBLIC ppl_options)

if(NOT PPL_WITH_CUDA)
  return()
endif()

# The host's side. It leaves the CUDA runtime and the kernels to the executable, so the tests link
# these very objects to their emulator.
add_library(ppl_cuda_host OBJECT
  loading.cpp)
target_link_libraries(ppl_cuda_host
  PUBLIC ppl_cuda_headers ppl_cuda_workspace fmt::fmt ${CMAKE_DL_LIBS})

# tests/cuda compiles these sources a second time, as C++.
add_library(ppl_cuda_kernels STATIC
  elementwise.cu)
target_include_directories(ppl_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(ppl_cuda_kernels INTERFACE ppl_cuda_workspace ppl_cudart)
target_compile_options(ppl_cuda_kernels PRIVATE
  --expt-relaxed-constexpr -fmad=false
  # One PTX serves all: sm_90 adds nothing that these kernels use, and newer GPUs compile it.
  "-gencode=arch=compute_80,code=[compute_80,sm_80,sm_90]"
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
  $<$<BOOL:${PPL_WERROR}>:--Werror=all-warnings>)
