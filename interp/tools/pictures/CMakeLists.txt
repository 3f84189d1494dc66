# Defines NAME, of page_files.h, as the text of the files that follow, one after another.
function(embed name)
  string(APPEND definitions "const std::string_view ppl::page_files::${name} =")
  foreach(file IN LISTS ARGN)
    file(READ ${file} text)
    string(APPEND definitions " R\"ppl(${text})ppl\"")
  endforeach()
  set(definitions "${definitions};\n" PARENT_SCOPE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
endfunction()

set(definitions "")
embed(html page/page.html)
embed(style page/page.css)
embed(script page/plan.js page/charts.js page/panels.js page/controls.js)
file(CONFIGURE OUTPUT page_files.cpp @ONLY
  CONTENT "#include \"interp/tools/pictures/page_files.h\"\n\n@definitions@")
target_sources(ppl_tools PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
