cmake_minimum_required(VERSION 3.22)
project(ppl VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Plans and runs pipeline-parallel training of transformers")

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "ppl needs GCC 11 or newer, and found ${CMAKE_CXX_COMPILER_VERSION}.")
endif()

option(PPL_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(PPL_INSTALL "Add the rules that install ppl" ${PROJECT_IS_TOP_LEVEL})
option(PPL_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # The command and libppl.so are made of the same objects.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# What all of ppl's own code is compiled with. A contracted multiply-add would round differently
# in a fused kernel than in the ops that it replaces.
add_library(ppl_options INTERFACE)
target_include_directories(ppl_options INTERFACE ${PROJECT_SOURCE_DIR})
if(NOT PROJECT_IS_TOP_LEVEL)
  # The other project may have chosen no build type, or flags that hide a NaN.
  target_compile_options(ppl_options INTERFACE $<$<CONFIG:>:-O2> -fno-fast-math)
endif()
target_compile_options(ppl_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-semantic-interposition
  $<$<BOOL:${PPL_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It takes a reference that a temporary view returns for one into that view.
  target_compile_options(ppl_options INTERFACE -Wno-dangling-reference)
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
include(cmake/Batches.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(support)
add_subdirectory(kernels)
add_subdirectory(runtime)
add_subdirectory(interp)
include(cmake/Library.cmake)

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python)
endif()

if(PPL_INSTALL)
  include(cmake/Install.cmake)
elseif(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(ppl ppl_command PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(PPL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
