# These see what a user sees: the header and the shared library.
ppl_unit_tests(api SOURCES api_test.cpp LIBRARIES ppl::ppl Threads::Threads)
set_tests_properties(api PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES= FIXTURES_REQUIRED speeds)

# tests/cli/test_embedding.py runs these two.
add_executable(embed_example ${PROJECT_SOURCE_DIR}/examples/embed/main.cpp)
add_executable(embed_host host.cpp)
foreach(target embed_example embed_host)
  target_link_libraries(${target} PRIVATE ppl::ppl ppl_options)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17)
endforeach()
