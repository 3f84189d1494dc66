find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

add_library(ppl_support STATIC text.cpp)
target_link_libraries(ppl_support PUBLIC ppl_options PRIVATE fmt::fmt PkgConfig::utf8proc)
