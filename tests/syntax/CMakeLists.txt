ppl_unit_tests(syntax
  SOURCES errors_test.cpp parse_test.cpp render_test.cpp source_test.cpp text_test.cpp
  LIBRARIES ppl_syntax)
