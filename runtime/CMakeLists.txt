add_library(ppl_runtime STATIC
  data/glob.cpp
  data/samples.cpp
  files/input_file.cpp
  files/json.cpp
  files/safetensors.cpp)
target_link_libraries(ppl_runtime PUBLIC ppl_options fmt::fmt PRIVATE nlohmann_json::nlohmann_json)
