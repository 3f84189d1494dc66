# Defines ppl::ppl, the shared library behind include/ppl/ppl.h. It exports nothing else, so its
# users need none of ppl's dependencies to build, and can have other versions of them.

add_library(ppl_library SHARED
  "$<FILTER:$<TARGET_OBJECTS:ppl_tools>,INCLUDE,/api/[a-z_]+[.]cpp|/unity_api[0-9]+_cxx>")
add_library(ppl::ppl ALIAS ppl_library)
target_link_libraries(ppl_library PRIVATE ppl_tools ppl_gpu)
target_include_directories(ppl_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(ppl_library INTERFACE cxx_std_17)

# It is never unloaded, since an abandoned run's threads are still in its code.
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(ppl_library PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(ppl_library PROPERTIES
  OUTPUT_NAME ppl
  EXPORT_NAME ppl
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  VERSION ${PROJECT_VERSION}
  # A new field in a struct keeps sources working, but not binaries.
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(TARGET ppl_mpi)
  add_dependencies(ppl_library ppl_mpi)
endif()
