find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(edit REQUIRED IMPORTED_TARGET GLOBAL libedit)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET GLOBAL yaml-0.1)

add_subdirectory(language/syntax)

# Of two definitions of a name, programs see the later.
set(stdlib
  stdlib/basics.ppl
  stdlib/layers.ppl
  stdlib/attention.ppl
  stdlib/rope.ppl
  stdlib/gpt2.ppl
  stdlib/gemma2.ppl
  stdlib/olmo.ppl
  stdlib/phi3.ppl
  stdlib/experts.ppl
  stdlib/mixtral.ppl
  stdlib/decoder.ppl
  stdlib/llama.ppl
  stdlib/gemma.ppl
  stdlib/qwen3.ppl
  stdlib/qwen3_moe.ppl
  stdlib/deepseek.ppl
  stdlib/gpt_oss.ppl
  stdlib/configs.ppl
  stdlib/paddlenlp.ppl
  stdlib/exports.ppl
  stdlib/lora.ppl
  stdlib/peft.ppl
  stdlib/schedules.ppl
  stdlib/data.ppl
  stdlib/rates.ppl
  stdlib/optimizers.ppl
  stdlib/clusters.ppl)
list(JOIN stdlib "," stdlib_names)
list(TRANSFORM stdlib PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(OUTPUT stdlib.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFILES=${stdlib_names} -DOUTPUT=stdlib.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  DEPENDS ${stdlib} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  VERBATIM)

# The sources that decide what a model's function hashes to. See tools/driver/model_function.h.
file(GLOB_RECURSE tracing CONFIGURE_DEPENDS
  language/eval/* compiler/graph/* tools/driver/model_function.cpp)
list(APPEND tracing ${stdlib} ${PROJECT_SOURCE_DIR}/kernels/kernel.h
  ${PROJECT_SOURCE_DIR}/kernels/map.h ${PROJECT_SOURCE_DIR}/kernels/map.cpp
  ${PROJECT_SOURCE_DIR}/kernels/mesh.h ${PROJECT_SOURCE_DIR}/support/fingerprint.h)
list(JOIN tracing "," tracing_names)
add_custom_command(OUTPUT tracer_version.cpp
  COMMAND ${CMAKE_COMMAND} -DFILES=${tracing_names} -DOUTPUT=tracer_version.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/TracerVersion.cmake
  DEPENDS ${tracing} ${PROJECT_SOURCE_DIR}/cmake/TracerVersion.cmake
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
set(tool_sources ${sources})
set(command_sources ${sources})
list(FILTER sources EXCLUDE REGEX "^(language/syntax|tools)/")
list(FILTER tool_sources INCLUDE REGEX "^tools/")
list(FILTER tool_sources EXCLUDE REGEX "^tools/(cli|repl|terminal)/")
list(FILTER command_sources INCLUDE REGEX "^tools/(cli|repl|terminal)/")

add_library(ppl_interp STATIC ${CMAKE_CURRENT_BINARY_DIR}/stdlib.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/tracer_version.cpp ${sources})
target_link_libraries(ppl_interp PUBLIC ppl_runtime ppl_syntax PRIVATE nlohmann_json::nlohmann_json)
ppl_compile_in_batches(ppl_interp)

# The tools only direct the compiler and the runtime, so optimizing them further would just slow
# the build.
set(lightly_optimized $<$<NOT:$<CONFIG:Debug>>:-O1>)

add_library(ppl_tools STATIC ${tool_sources})
target_link_libraries(ppl_tools PUBLIC ppl_interp
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::yaml)
target_compile_options(ppl_tools PRIVATE ${lightly_optimized})
ppl_compile_in_batches(ppl_tools)
# In a batch, GCC would take its private state for a header's.
set_source_files_properties(tools/api/run.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# No library can keep another's headers from its sources, so a script checks who includes whom.
set(layered support kernels runtime interp)
list(TRANSFORM layered REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0/*")
file(GLOB_RECURSE layered CONFIGURE_DEPENDS ${layered})
list(FILTER layered INCLUDE REGEX "\\.(h|cpp|cuh|cu)$")
add_custom_command(OUTPUT layers.stamp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DSTAMP=layers.stamp
          -P ${PROJECT_SOURCE_DIR}/cmake/Layers.cmake
  DEPENDS ${layered} ${PROJECT_SOURCE_DIR}/cmake/Layers.cmake
  COMMENT "Checking who includes whom"
  VERBATIM)
add_custom_target(ppl_layers DEPENDS layers.stamp)

add_subdirectory(tools/pictures)

# The whole command but for the GPUs, so that the tests can link it to emulated ones.
add_library(ppl_command OBJECT ${command_sources})
target_link_libraries(ppl_command PUBLIC ppl_tools
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::edit)
target_compile_options(ppl_command PRIVATE ${lightly_optimized})
ppl_compile_in_batches(ppl_command)
# It only parses arguments, and CLI11 is slow to optimize.
set_source_files_properties(tools/cli/main.cpp PROPERTIES
  COMPILE_DEFINITIONS PPL_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0)

add_executable(ppl)
target_link_libraries(ppl PRIVATE ppl_command ppl_gpu)
add_dependencies(ppl ppl_layers)
# Planning is mostly small allocations, and takes half the time with it. Sanitizers have their own.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  find_library(MIMALLOC_LIBRARY mimalloc REQUIRED)
  find_path(MIMALLOC_INCLUDE_DIR mimalloc-new-delete.h REQUIRED)
  # Not every build of it replaces malloc.
  file(CONFIGURE OUTPUT allocator.cpp CONTENT "#include <mimalloc-new-delete.h>\n")
  target_sources(ppl PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/allocator.cpp)
  target_include_directories(ppl SYSTEM PRIVATE ${MIMALLOC_INCLUDE_DIR})
  target_link_libraries(ppl PRIVATE ${MIMALLOC_LIBRARY})
endif()
if(TARGET ppl_mpi)
  add_dependencies(ppl ppl_mpi)
endif()
