find_package(Catch2 REQUIRED)

if(Catch2_VERSION VERSION_LESS 3)
  add_library(ppl_test_main STATIC main.cpp)
  target_link_libraries(ppl_test_main PUBLIC Catch2::Catch2 ppl_options)
  target_compile_options(ppl_test_main PRIVATE -O0)
else()
  add_library(ppl_test_main INTERFACE)
  target_link_libraries(ppl_test_main INTERFACE Catch2::Catch2WithMain ppl_options)
endif()

# ppl_unit_tests(NAME SOURCES files... LIBRARIES targets...) builds and registers NAME_tests.
function(ppl_unit_tests name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_tests ${ARG_SOURCES})
  target_link_libraries(${name}_tests PRIVATE ppl_test_main ${ARG_LIBRARIES})
  target_compile_options(${name}_tests PRIVATE -O1)
  ppl_compile_in_batches(${name}_tests)
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

add_subdirectory(kernels)
add_subdirectory(syntax)
add_subdirectory(runtime)
add_subdirectory(interp)
add_subdirectory(api)
if(PPL_WITH_CUDA)
  add_subdirectory(cuda)
endif()

# Programs and the command. Each file is a test; those in shared/ read data from beside the checkout.
# They are about the CPU, so they see no GPU.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/programs/*.ppl programs/*.ppl cli/test_*.py shared/*.ppl shared/test_*.py)
foreach(file IN LISTS files)
  if(file MATCHES "\\.py$")
    set(command ${Python3_EXECUTABLE} -B ${file})
  elseif(file MATCHES "^tests/shared/")
    set(command sh -c [[exec "$PPL" test "$0" --set "shared=\"$PPL_SHARED\""]] ${file})
  else()
    set(command $<TARGET_FILE:ppl> test ${file})
  endif()
  if(file MATCHES "^tests/shared/")
    list(PREPEND command ${CMAKE_CURRENT_SOURCE_DIR}/shared/with_shared)
  endif()
  add_test(NAME ${file} COMMAND ${command} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${file} PROPERTIES
    ENVIRONMENT
      "PPL=$<TARGET_FILE:ppl>;PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/cli;CUDA_VISIBLE_DEVICES="
    FIXTURES_REQUIRED speeds
    SKIP_RETURN_CODE 77)
endforeach()

# These need the MPI module and Open MPI's mpirun.
set(mpi_tests tests/cli/test_mpirun.py tests/cli/test_two_nodes.py tests/cli/test_dead_ranks.py)
if(NOT TARGET ppl_mpi)
  set_tests_properties(${mpi_tests} PROPERTIES DISABLED ON)
endif()

# ppl caches the CPU's speeds, and tests must leave the user's cache alone. They also have the graph
# checked after each pass. ctest reads this file in each folder, so every test inherits the variables.
file(CONFIGURE OUTPUT environment.cmake @ONLY CONTENT [[
set(ENV{XDG_CACHE_HOME} "@PROJECT_BINARY_DIR@/cache")
set(ENV{PPL_CHECK_GRAPHS} 1)
]])
set(folders ${CMAKE_CURRENT_SOURCE_DIR})
while(folders)
  list(POP_FRONT folders folder)
  set_property(DIRECTORY ${folder} PROPERTY
    TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/environment.cmake)
  get_directory_property(inner DIRECTORY ${folder} SUBDIRECTORIES)
  list(APPEND folders ${inner})
endwhile()

# Two measurements never quite agree, so one comes first, and every command plans with it.
add_test(NAME measure_speeds COMMAND ppl plan --device cpu tests/programs/common/tiny.ppl
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(measure_speeds PROPERTIES FIXTURES_SETUP speeds RUN_SERIAL ON)

# The longest tests start first, so that no core idles at the end.
set_tests_properties(tests/programs/same_bits.ppl tests/shared/reference.ppl PROPERTIES COST 100)
