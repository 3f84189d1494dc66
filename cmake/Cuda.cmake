# Sets PPL_WITH_CUDA. If it is true, CUDA is an enabled language, and there are two more targets:
#   ppl_cuda_headers   the toolkit's headers, for C++ sources
#   ppl_cudart         the static CUDA runtime, which needs no driver until its first call

set(PPL_CUDA AUTO CACHE STRING "Build for NVIDIA GPUs: ON, OFF, or AUTO if there is a toolkit")
set_property(CACHE PPL_CUDA PROPERTY STRINGS AUTO ON OFF)
if(NOT PPL_CUDA MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "PPL_CUDA is `${PPL_CUDA}`, and must be AUTO, ON or OFF")
endif()

# Sets `result` to why the toolkit can't be used, or to nothing. Enabling a language can't fail
# gently, so this tries nvcc first.
function(ppl_find_cuda_obstacle result)
  set(${result} "" PARENT_SCOPE)
  find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER)
    set(${result} "nvcc is neither on PATH nor in /usr/local/cuda/bin" PARENT_SCOPE)
    return()
  endif()

  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.0)
    set(${result} "${CMAKE_CUDA_COMPILER} is CUDA ${CMAKE_MATCH_1}, and C++20 needs 12.0"
      PARENT_SCOPE)
    return()
  endif()

  # Preprocessing is enough to learn whether nvcc accepts the C++ compiler.
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/probe.cu)
  file(WRITE ${probe} "#include <cublasLt.h>\n")
  execute_process(
    COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -std=c++20 -E ${probe}
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(NOT status EQUAL 0)
    set(${result} "${CMAKE_CUDA_COMPILER} fails: ${status}\n${complaint}" PARENT_SCOPE)
    return()
  endif()

  # These two are often installed apart from the toolkit.
  get_filename_component(bin ${CMAKE_CUDA_COMPILER} DIRECTORY)
  foreach(library CUDNN NCCL)
    string(TOLOWER ${library}.h header)
    find_path(${library}_INCLUDE_DIR ${header} HINTS ${bin}/../include)
    if(NOT ${library}_INCLUDE_DIR)
      set(${result} "${header} is missing; set ${library}_INCLUDE_DIR to its folder" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

set(PPL_WITH_CUDA OFF)
if(PPL_CUDA STREQUAL OFF)
  return()
endif()

if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
ppl_find_cuda_obstacle(obstacle)
if(obstacle AND PPL_CUDA STREQUAL ON)
  message(FATAL_ERROR "PPL_CUDA is ON, but ${obstacle}")
elseif(obstacle)
  message(STATUS "Building without CUDA: ${obstacle}")
  return()
endif()

set(PPL_WITH_CUDA ON)
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # CMake knows this only from 3.25.2.

add_library(ppl_cuda_headers INTERFACE)
target_include_directories(ppl_cuda_headers SYSTEM INTERFACE
  ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})

find_library(CUDART_LIBRARY cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
add_library(ppl_cudart INTERFACE)
target_link_libraries(ppl_cudart INTERFACE
  ppl_cuda_headers ${CUDART_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} rt)
