# The product's .cu files as C++, on the emulator. A misaligned access, or an index past the end of
# an array, ends the process with its line.
get_target_property(kernel_sources ppl_cuda_kernels SOURCES)
list(TRANSFORM kernel_sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-include;${CMAKE_CURRENT_SOURCE_DIR}/emulator/dialect.h;-fsanitize=alignment,bounds")
add_library(ppl_emulated_kernels STATIC ${kernel_sources} emulator/emulator.cpp)
target_link_libraries(ppl_emulated_kernels PUBLIC ppl_cuda_headers ppl_cuda_workspace)
target_compile_options(ppl_emulated_kernels PRIVATE
  -O1 -fno-strict-aliasing -Wno-unknown-pragmas -fno-sanitize-recover=all
  -fno-sanitize=thread) # It can't follow the emulator from stack to stack.
target_link_options(ppl_emulated_kernels INTERFACE -fsanitize=alignment,bounds)
