find_package(Catch2 REQUIRED)

add_library(ppl_test_main STATIC main.cpp)
target_link_libraries(ppl_test_main PUBLIC Catch2::Catch2 ppl_options)
target_compile_options(ppl_test_main PRIVATE -O0)

# ppl_unit_tests(NAME SOURCES files... LIBRARIES targets...) builds and registers NAME_tests.
function(ppl_unit_tests name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_tests ${ARG_SOURCES})
  target_link_libraries(${name}_tests PRIVATE ppl_test_main ${ARG_LIBRARIES})
  target_compile_options(${name}_tests PRIVATE -O1)
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

add_subdirectory(kernels)
add_subdirectory(syntax)
add_subdirectory(runtime)
add_subdirectory(interp)
