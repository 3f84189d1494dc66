# Run as a script: writes OUTPUT, a C++ source that defines tracer_version as a hash of the FILES.
set(hashes "")
string(REPLACE "," ";" FILES "${FILES}")
foreach(name IN LISTS FILES)
  file(SHA256 ${name} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 16 version)
file(WRITE ${OUTPUT} "namespace ppl {
extern const char* const tracer_version;
const char* const tracer_version = \"${version}\";
}
")
