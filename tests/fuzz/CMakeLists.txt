# A project of its own, which tests/fuzz/run builds with Clang. It compiles only the parsers.
cmake_minimum_required(VERSION 3.22)
project(ppl_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
include_directories(${root})
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-w -O1 -gline-tables-only -fno-omit-frame-pointer -ffunction-sections
  -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
# A source may call others that no fuzzer reaches.
add_link_options(-fsanitize=fuzzer,address,undefined LINKER:--gc-sections)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(text_and_hashes REQUIRED IMPORTED_TARGET oniguruma libutf8proc libxxhash libarchive zlib)
link_libraries(fmt::fmt)

include(${root}/cmake/Antlr.cmake)
ppl_antlr_library(grammar ${root}/grammar/Ppl.g4 ppl::syntax)

# sources(NAME GLOB...)
function(sources name)
  list(TRANSFORM ARGN PREPEND ${root}/)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${files})
endfunction()

sources(support support/*.cpp)
target_link_libraries(support PRIVATE PkgConfig::text_and_hashes)
sources(syntax interp/language/syntax/*.cpp interp/language/format/*.cpp)
target_link_libraries(syntax PRIVATE grammar support)
sources(schedules interp/language/eval/builtins/schedules.cpp
  interp/language/eval/argument.cpp interp/language/eval/object.cpp
  interp/compiler/schedule/order.cpp interp/compiler/schedule/simulate.cpp)
target_link_libraries(schedules PRIVATE syntax)
sources(files support/files/*.cpp runtime/checkpoint/safetensors.cpp)
target_link_libraries(files PRIVATE support PkgConfig::text_and_hashes)
sources(tokenizers runtime/tokenizer/*.cpp)
target_link_libraries(tokenizers PRIVATE files PkgConfig::text_and_hashes)
sources(data runtime/data/*.cpp runtime/python/*.cpp kernels/cpu/workers.cpp)
target_link_libraries(data PRIVATE tokenizers)
sources(checkpoints
  runtime/checkpoint/checkpoint.cpp runtime/checkpoint/manifest.cpp)
target_link_libraries(checkpoints PRIVATE files)

function(fuzzer name library)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ${library})
endfunction()

fuzzer(program syntax)
fuzzer(csv schedules)
fuzzer(safetensors files)
fuzzer(tokenizer tokenizers)
fuzzer(tokens data)
fuzzer(manifest checkpoints)
