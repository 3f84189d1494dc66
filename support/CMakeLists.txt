find_package(PkgConfig REQUIRED)
pkg_check_modules(unicode_and_hashes REQUIRED IMPORTED_TARGET GLOBAL libutf8proc libxxhash zlib)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
add_library(ppl_support STATIC ${sources})
ppl_compile_in_batches(ppl_support)
target_link_libraries(ppl_support PUBLIC ppl_options fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::unicode_and_hashes)
