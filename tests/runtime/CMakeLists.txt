ppl_unit_tests(runtime
  SOURCES json_test.cpp safetensors_test.cpp samples_test.cpp
  LIBRARIES ppl_runtime nlohmann_json::nlohmann_json)
