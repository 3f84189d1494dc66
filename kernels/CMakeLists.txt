# oneDNN's own CMake package fails without OpenCL's headers, which ppl does not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(HWY_INCLUDE_DIR hwy/highway.h REQUIRED)
find_library(HWY_LIBRARY hwy REQUIRED) # Only its assertions need it.

# oneDNN starts no threads only if the OpenMP runtime that it was built with says so. Distributions
# build it with GCC's, whichever compiler builds ppl.
find_library(DNNL_OPENMP_LIBRARY NAMES libgomp.so.1 gomp REQUIRED)

add_library(ppl_onednn INTERFACE)
target_include_directories(ppl_onednn SYSTEM INTERFACE ${DNNL_INCLUDE_DIR})
target_link_libraries(ppl_onednn INTERFACE ${DNNL_LIBRARY} ${DNNL_OPENMP_LIBRARY})

# What every device shares.
add_library(ppl_map_programs STATIC map.cpp)
target_link_libraries(ppl_map_programs PUBLIC ppl_options)

add_library(ppl_kernels STATIC
  cpu/attention.cpp
  cpu/core.cpp
  cpu/cpu.cpp
  cpu/copies.cpp
  cpu/generators.cpp
  cpu/grouped_matmul.cpp
  cpu/indexing.cpp
  cpu/map.cpp
  cpu/matmul.cpp
  cpu/one_row.cpp
  cpu/optimizer.cpp
  cpu/products/onednn.cpp
  cpu/routing.cpp
  cpu/rowwise.cpp
  cpu/simd/element_loops.cpp
  cpu/simd/row_loops.cpp
  cpu/simd/tile_loops.cpp
  cpu/sums.cpp
  cpu/workers.cpp)
# The loops test their operands' dtypes, and this moves those tests out of them.
set_source_files_properties(cpu/simd/element_loops.cpp cpu/simd/row_loops.cpp cpu/simd/tile_loops.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-funswitch-loops>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(ppl_kernels PRIVATE
    cpu/products/avx2.cpp cpu/products/avx512.cpp cpu/products/avx512_packing.cpp)
endif()
target_include_directories(ppl_kernels SYSTEM PRIVATE ${HWY_INCLUDE_DIR})
target_link_libraries(ppl_kernels
  PUBLIC ppl_map_programs Threads::Threads
  PRIVATE ppl_onednn ${HWY_LIBRARY})

add_executable(kernel_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/kernels.cpp)
target_link_libraries(kernel_bench PRIVATE ppl_kernels ppl_onednn fmt::fmt)

add_subdirectory(cuda)
