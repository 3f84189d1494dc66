# Run as a script: writes the FILES under ROOT into OUTPUT, a C++ source that defines stdlib_files().
set(entries "")
string(REPLACE "," ";" FILES "${FILES}")
foreach(name IN LISTS FILES)
  file(READ ${ROOT}/${name} text)
  string(APPEND entries "      {\"${name}\", R\"ppl(${text})ppl\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"interp/language/eval/stdlib.h\"

std::span<const ppl::EmbeddedFile> ppl::stdlib_files() {
  static constexpr EmbeddedFile files[] = {
${entries}  };
  return files;
}
")
