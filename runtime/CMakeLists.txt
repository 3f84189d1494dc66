find_package(PkgConfig REQUIRED)
pkg_check_modules(text_and_hashes REQUIRED IMPORTED_TARGET GLOBAL oniguruma libxxhash libarchive zlib)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^(devices/cuda/|links/mpi/module)")
add_library(ppl_runtime STATIC ${sources})
ppl_compile_in_batches(ppl_runtime)
set_source_files_properties(devices/cpu/sum.cpp PROPERTIES COMPILE_OPTIONS -O3) # To be vectorised.
# It leaves the functions of devices/cuda/gpus.h to the executable.
target_link_libraries(ppl_runtime
  PUBLIC ppl_support ppl_kernels fmt::fmt Threads::Threads
  PRIVATE ppl_cuda_workspace nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# Oniguruma has a regcomp of its own, which libedit would get if libc came later. The compiler
# would move a plain -lc to the end.
target_link_libraries(ppl_runtime PRIVATE -Wl,-lc PkgConfig::text_and_hashes)

add_subdirectory(devices/cuda)
add_subdirectory(links/mpi)
add_subdirectory(python)
