ppl_unit_tests(runtime
  SOURCES checkpoint_test.cpp hardware_test.cpp json_test.cpp processes_test.cpp safetensors_test.cpp
    samples_test.cpp transport_test.cpp
  LIBRARIES ppl_runtime ppl_gpu nlohmann_json::nlohmann_json)
if(TARGET ppl_mpi)
  add_dependencies(runtime_tests ppl_mpi)
endif()
