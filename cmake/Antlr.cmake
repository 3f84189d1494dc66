# Finds ANTLR's tool and its C++ runtime, checks that they work together, and defines
# ppl_antlr_library().

set(ANTLR_JAR "$ENV{ANTLR_JAR}"
  CACHE FILEPATH "antlr-VERSION-complete.jar, to run in place of the antlr4 command")
if(ANTLR_JAR)
  find_package(Java REQUIRED COMPONENTS Runtime)
  set(antlr_tool ${Java_JAVA_EXECUTABLE} -jar ${ANTLR_JAR})
else()
  find_program(ANTLR_EXECUTABLE antlr4 REQUIRED)
  set(antlr_tool ${ANTLR_EXECUTABLE})
endif()

# The static library is preferred: it starts faster, and the binary then runs without ANTLR.
find_path(ANTLR_INCLUDE_DIR antlr4-runtime.h PATH_SUFFIXES antlr4-runtime REQUIRED)
find_library(ANTLR_LIBRARY NAMES libantlr4-runtime.a antlr4-runtime NAMES_PER_DIR REQUIRED)
# Distributions don't compile that one for use in a shared library.
find_library(ANTLR_SHARED_LIBRARY antlr4-runtime REQUIRED)

function(ppl_check_antlr_versions)
  execute_process(COMMAND ${antlr_tool} OUTPUT_VARIABLE banner ERROR_VARIABLE banner)
  if(NOT banner MATCHES "Version ([0-9]+\\.[0-9]+)")
    message(FATAL_ERROR "ANTLR's tool (${antlr_tool}) does not run:\n${banner}")
  endif()
  set(tool ${CMAKE_MATCH_1})

  # Older runtimes state their version in no header, and some newer ones garble VERSION.
  set(probe ${CMAKE_CURRENT_BINARY_DIR}/antlr_version.cpp)
  file(WRITE ${probe} [[
    #include <cstdio>
    #if __has_include(<Version.h>)
    #include <Version.h>
    int main() { std::printf("%d.%d", ANTLRCPP_VERSION_MAJOR, ANTLRCPP_VERSION_MINOR); }
    #else
    #include <RuntimeMetaData.h>
    int main() { std::puts(antlr4::RuntimeMetaData::VERSION.c_str()); }
    #endif
  ]])
  try_run(status compiled ${CMAKE_CURRENT_BINARY_DIR} ${probe}
    CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${ANTLR_INCLUDE_DIR}
    LINK_LIBRARIES ${ANTLR_LIBRARY} Threads::Threads
    COMPILE_OUTPUT_VARIABLE log RUN_OUTPUT_VARIABLE version)
  if(NOT version MATCHES "^([0-9]+\\.[0-9]+)")
    message(FATAL_ERROR "ANTLR's runtime (${ANTLR_LIBRARY}) can't be used:\n${log}${version}")
  endif()
  set(runtime ${CMAKE_MATCH_1})

  # 4.10 changed how a parser's tables are stored, and later versions the classes around them.
  if(tool VERSION_LESS 4.7)
    message(FATAL_ERROR "ppl needs ANTLR 4.7 or newer, and found ${tool}.")
  elseif(NOT tool VERSION_EQUAL runtime
         AND (tool VERSION_GREATER runtime OR runtime VERSION_GREATER_EQUAL 4.10))
    message(FATAL_ERROR
      "ANTLR's tool is version ${tool} and its C++ runtime ${runtime}, which can't work together. "
      "Get the complete jar of ANTLR ${runtime} from its project, and name it in the "
      "environment variable ANTLR_JAR, or with -DANTLR_JAR=PATH.")
  endif()
  message(STATUS "Found ANTLR: tool ${tool}, runtime ${runtime}")
endfunction()

# The check starts Java and the compiler, so it runs once for each pair.
if(NOT ANTLR_CHECKED STREQUAL "${antlr_tool};${ANTLR_LIBRARY}")
  ppl_check_antlr_versions()
  set(ANTLR_CHECKED "${antlr_tool};${ANTLR_LIBRARY}" CACHE INTERNAL "")
endif()

# ppl_antlr_library(TARGET GRAMMAR NAMESPACE) builds a grammar's lexer and parser. Its target
# TARGET_sources only generates them.
function(ppl_antlr_library target grammar namespace)
  cmake_path(GET grammar STEM name)
  set(directory ${CMAKE_CURRENT_BINARY_DIR}/generated)
  set(sources ${name}Lexer.cpp ${name}Lexer.h ${name}Parser.cpp ${name}Parser.h)
  list(TRANSFORM sources PREPEND ${directory}/)
  add_custom_command(OUTPUT ${sources}
    COMMAND ${antlr_tool} -Dlanguage=Cpp -Werror -no-listener -no-visitor -encoding UTF-8
            -package ${namespace} -Xexact-output-dir -o ${directory} ${grammar}
    DEPENDS ${grammar}
    COMMENT "Generating the parser of ${name}.g4"
    VERBATIM)
  add_custom_target(${target}_sources DEPENDS ${sources})

  add_library(${target} STATIC ${sources})
  add_dependencies(${target} ${target}_sources)
  target_include_directories(${target} SYSTEM PUBLIC ${directory} ${ANTLR_INCLUDE_DIR})
  set(in_shared "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,SHARED_LIBRARY>")
  target_link_libraries(${target} PUBLIC
    "$<IF:${in_shared},${ANTLR_SHARED_LIBRARY},${ANTLR_LIBRARY}>" Threads::Threads)
  # Tool 4.7 writes u8"" literals into std::string. Parsing spends its time in the runtime, so
  # optimizing the generated code further would only slow the build.
  target_compile_options(${target} PRIVATE -w -fno-char8_t -O1)
endfunction()
