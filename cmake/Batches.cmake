# Most of a source's time goes to the headers and templates that its neighbours use too, so the
# sources of a folder are compiled in batches. Their private names must then differ.
option(PPL_BATCHES "Compile the sources of a folder in batches" ON)

function(ppl_compile_in_batches target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    set(batch_size 12)
    # So that an edit to a pass is quick to try.
    if(source MATCHES "^compiler/(meaning|jobs|cost|lower)/")
      set(batch_size 4)
    endif()
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    string(MAKE_C_IDENTIFIER "${name}" name)
    list(LENGTH in_${name} earlier)
    list(APPEND in_${name} ${source})
    math(EXPR batch "${earlier} / ${batch_size}")
    set_source_files_properties(${source} TARGET_DIRECTORY ${target}
      PROPERTIES UNITY_GROUP ${name}${batch})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PPL_BATCHES} UNITY_BUILD_MODE GROUP)
endfunction()

# Replaces a list of absolute paths by one source that includes them all. CMake has batches of CUDA
# sources only from 3.31.
function(ppl_join_sources list name)
  if(PPL_BATCHES)
    list(TRANSFORM ${list} REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE lines)
    list(JOIN lines "" text)
    file(CONFIGURE OUTPUT ${name} CONTENT "@text@" @ONLY)
    set(${list} ${CMAKE_CURRENT_BINARY_DIR}/${name} PARENT_SCOPE)
  endif()
endfunction()
