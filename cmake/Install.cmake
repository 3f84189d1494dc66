# `cmake --install`, the package that find_package(ppl) finds, and CPack's .deb.

include(CMakePackageConfigHelpers)

add_dependencies(ppl ppl_library) # What ./ppl has built can then be installed.
install(TARGETS ppl)
install(TARGETS ppl_library EXPORT ppl)
if(TARGET ppl_mpi)
  install(TARGETS ppl_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/ppl TYPE INCLUDE)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs examples programs TYPE DOC USE_SOURCE_PERMISSIONS
  PATTERN llama_vpp.ppl EXCLUDE) # It trains on the checkout's sources.
# Libraries from outside the system's folders, such as a cluster's MPI, stay where the build saw them.
foreach(target ppl ppl_library ppl_mpi)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endforeach()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ppl)
install(EXPORT ppl NAMESPACE ppl:: FILE ppl-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(ppl-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ppl-config.cmake ${PROJECT_BINARY_DIR}/ppl-config-version.cmake
  DESTINATION ${package_folder})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ppl project")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "\
A small language and interpreter that plans, verifies and runs the training of
transformers on many devices. This package has the command, the C++ library
and the manual.")
# Depends comes from what the binaries link. NVIDIA's libraries are loaded only if they are there.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS python3-jinja2) # For chat templates.
if(TARGET ppl_mpi)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS mpi-default-bin)
endif()
include(CPack)
