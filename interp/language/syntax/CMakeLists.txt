include(${PROJECT_SOURCE_DIR}/cmake/Antlr.cmake)
ppl_antlr_library(ppl_grammar ${PROJECT_SOURCE_DIR}/grammar/Ppl.g4 ppl::syntax)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
add_library(ppl_syntax STATIC ${sources})
ppl_compile_in_batches(ppl_syntax)
target_link_libraries(ppl_syntax PUBLIC ppl_support fmt::fmt PRIVATE ppl_grammar)
