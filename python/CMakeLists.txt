# The module ppl._native, which sees only the public API. pip builds it by way of pyproject.toml.
# In a checkout it is only compiled, for the warnings and the linters.

if(SKBUILD)
  set(need REQUIRED)
else()
  set(need QUIET)
endif()
find_package(Python 3.9 ${need} COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  find_package(pybind11 2.10 CONFIG ${need})
endif()
if(NOT pybind11_FOUND)
  return()
endif()

if(NOT SKBUILD)
  add_library(ppl_native OBJECT native.cpp)
  target_link_libraries(ppl_native PRIVATE ppl_options pybind11::module)
  target_include_directories(ppl_native PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(ppl_native PRIVATE -O0 -fvisibility=hidden)
  return()
endif()

pybind11_add_module(_native NO_EXTRAS OPT_SIZE native.cpp)
target_link_libraries(_native PRIVATE ppl::ppl)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
# A wheel can't hold the links that a versioned library has.
set_property(TARGET ppl_library PROPERTY VERSION)
set_property(TARGET ppl_library PROPERTY SOVERSION)
set_target_properties(ppl ppl_library PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS _native DESTINATION ppl)
install(TARGETS ppl DESTINATION ppl/bin)
install(TARGETS ppl_library DESTINATION ppl/lib)
if(TARGET ppl_mpi)
  set_target_properties(ppl_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ppl_mpi DESTINATION ppl/lib)
endif()
