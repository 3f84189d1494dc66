include(${PROJECT_SOURCE_DIR}/cmake/Antlr.cmake)
ppl_antlr_library(ppl_grammar ${PROJECT_SOURCE_DIR}/grammar/Ppl.g4 ppl::syntax)

add_library(ppl_syntax STATIC
  build_ast.cpp
  diagnostic.cpp
  explain.cpp
  habits.cpp
  lexer.cpp
  literals.cpp
  parse.cpp
  render.cpp
  source.cpp
  unicode.cpp)
target_link_libraries(ppl_syntax PUBLIC ppl_options fmt::fmt PRIVATE ppl_grammar)
