# A machine with no toolkit still plans for GPUs.
add_library(ppl_cuda_workspace STATIC
  partition.cpp
  workspace.cpp)
target_link_libraries(ppl_cuda_workspace PUBLIC ppl_map_programs fmt::fmt)

if(NOT PPL_WITH_CUDA)
  add_subdirectory(products)
  return()
endif()

# The host's side. It leaves the CUDA runtime, the kernels and open_library() to the executable, so
# the tests link these very objects to their stand-ins.
add_library(ppl_cuda_host OBJECT
  capture.cpp
  cuda.cpp
  libraries.cpp
  loading.cpp)
target_link_libraries(ppl_cuda_host
  PUBLIC ppl_cuda_headers ppl_cuda_workspace fmt::fmt ${CMAKE_DL_LIBS})

add_library(ppl_cuda_open_library STATIC open_library.cpp)
target_link_libraries(ppl_cuda_open_library PUBLIC ppl_options fmt::fmt ${CMAKE_DL_LIBS})

# tests/cuda compiles these sources a second time, as C++. Attention takes as long as all the rest.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
list(FILTER kernels EXCLUDE REGEX "/own_attention.cu$")
ppl_join_sources(kernels small_kernels.cu)
add_library(ppl_cuda_kernels STATIC ${kernels} ${CMAKE_CURRENT_SOURCE_DIR}/products/own_attention.cu)
target_include_directories(ppl_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(ppl_cuda_kernels INTERFACE ppl_cuda_open_library ppl_cuda_workspace ppl_cudart)
target_compile_options(ppl_cuda_kernels PRIVATE
  --expt-relaxed-constexpr -fmad=false
  # One PTX serves all: sm_90 adds nothing that these kernels use, and newer GPUs compile it.
  "-gencode=arch=compute_80,code=[compute_80,sm_80,sm_90]"
  --no-compress # So that a test can read the code that ships.
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
  $<$<BOOL:${PPL_WERROR}>:--Werror=all-warnings>)

add_subdirectory(products)

# The stand-in wraps their functions, which the linker can do only for calls between objects.
set_source_files_properties(capture.cpp cuda.cpp loading.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
ppl_compile_in_batches(ppl_cuda_host)
