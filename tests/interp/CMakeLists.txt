ppl_unit_tests(interp
  SOURCES check_graph_test.cpp schedule_test.cpp search_test.cpp training_test.cpp verify_test.cpp
  LIBRARIES ppl_interp ppl_gpu)
