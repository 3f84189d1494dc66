# The product's .cu files as C++, on the emulator. A misaligned access, or an index past the end of
# an array, ends the process with its line.
set(as_emulated -include ${CMAKE_CURRENT_SOURCE_DIR}/emulator/dialect.h
  -fsanitize=alignment,bounds -fno-sanitize-recover=all -fno-strict-aliasing -Wno-unknown-pragmas)
get_target_property(kernel_sources ppl_cuda_kernels SOURCES)
set_source_files_properties(${kernel_sources} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "${as_emulated}")
add_library(ppl_emulated_kernels STATIC ${kernel_sources}
  emulator/emulator.cpp emulator/fiber.cpp emulator/instructions.cpp)
set_source_files_properties(emulator/emulator.cpp emulator/fiber.cpp emulator/instructions.cpp
  PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(ppl_emulated_kernels PUBLIC ppl_cuda_headers ppl_cuda_workspace)
# ThreadSanitizer can't follow the emulator from stack to stack.
target_compile_options(ppl_emulated_kernels PRIVATE -O1 -fno-sanitize=thread)
target_link_options(ppl_emulated_kernels INTERFACE -fsanitize=alignment,bounds)

add_subdirectory(standin)
add_subdirectory(kernels)
add_subdirectory(products)
add_subdirectory(device)
add_subdirectory(real)
