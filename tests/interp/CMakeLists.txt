ppl_unit_tests(interp
  SOURCES check_graph_test.cpp schedule_test.cpp score_test.cpp search_test.cpp training_test.cpp
    verify_test.cpp
  LIBRARIES ppl_tools ppl_gpu)

add_test(NAME layers COMMAND ${CMAKE_COMMAND} -DLAYERS=${PROJECT_SOURCE_DIR}/cmake/Layers.cmake
  -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/layers -P ${CMAKE_CURRENT_SOURCE_DIR}/layers_test.cmake)
