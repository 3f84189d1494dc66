# cmake -D NM=nm -D STUB=libcuda.so -D SOURCE=driver.cpp -P fake_driver.cmake
# Writes a driver with the functions of the toolkit's stub. It has no GPU, but pretends to load
# code, which is all that cuDNN asks of a driver while it compiles a plan.

execute_process(COMMAND ${NM} -D --defined-only ${STUB}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " cu[A-Za-z0-9_]+" functions "${symbols}")

set(text "extern \"C\" {\n")
foreach(function IN LISTS functions)
  if(function MATCHES "^ cuLibrary(LoadData|GetKernel)$")
    string(APPEND text "int${function}(void** handle) { *handle = handle; return 0; }\n")
  elseif(function STREQUAL " cuLibraryUnload")
    string(APPEND text "int${function}() { return 0; }\n")
  else()
    string(APPEND text "int${function}() { return 34; }  // CUDA_ERROR_STUB_LIBRARY\n")
  endif()
endforeach()
file(WRITE ${SOURCE} "${text}}\n")
