cmake_minimum_required(VERSION 3.22)
project(embed LANGUAGES CXX)

# With -DPPL_GIT_URL=... ppl is built as a part of this project; otherwise it must be installed.
if(PPL_GIT_URL)
  set(PPL_GIT_TAG main CACHE STRING "The branch, tag or commit of ppl to build")
  include(FetchContent)
  FetchContent_Declare(ppl GIT_REPOSITORY ${PPL_GIT_URL} GIT_TAG ${PPL_GIT_TAG})
  FetchContent_MakeAvailable(ppl)
else()
  find_package(ppl 0.1 REQUIRED)
endif()

add_executable(embed main.cpp)
target_link_libraries(embed PRIVATE ppl::ppl)
