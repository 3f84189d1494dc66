# Most of a source's time goes to the headers and templates that its neighbours use too, so the
# sources of a folder are compiled in batches. Their private names must then differ.
option(PPL_BATCHES "Compile the sources of a folder in batches" ON)

function(ppl_compile_in_batches target)
  set(batch_size 12)
  get_target_property(sources ${target} SOURCES)
  # A pass is compiled alone, so that an edit to one is quick to try. So is the API's run, whose
  # private state GCC would take for a header's.
  list(FILTER sources EXCLUDE REGEX "^(compiler/(meaning|jobs|cost|lower)/|tools/api/run)")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    string(MAKE_C_IDENTIFIER "${name}" name)
    list(LENGTH in_${name} earlier)
    list(APPEND in_${name} ${source})
    math(EXPR batch "${earlier} / ${batch_size}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name}${batch})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PPL_BATCHES} UNITY_BUILD_MODE GROUP)
endfunction()
