# Writes the modules into the binary, so that a child process needs no file of ppl's.
file(GLOB modules CONFIGURE_DEPENDS *.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${modules})
set(entries "")
foreach(module IN LISTS modules)
  cmake_path(GET module STEM name)
  file(READ ${module} text)
  string(APPEND entries "      {\"${name}\", R\"ppl(${text})ppl\"},\n")
endforeach()
file(CONFIGURE OUTPUT modules.cpp @ONLY CONTENT [[
#include "runtime/python/modules.h"

std::map<std::string, std::string> ppl::python_modules() {
  return {
@entries@  };
}
]])
target_sources(ppl_runtime PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/modules.cpp)
