# find_package(ppl) defines ppl::ppl, the library behind <ppl/ppl.h>.
include(${CMAKE_CURRENT_LIST_DIR}/ppl-targets.cmake)
