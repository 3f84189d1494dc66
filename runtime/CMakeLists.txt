add_library(ppl_runtime STATIC
  cpu/device.cpp
  cpu/machine.cpp
  data/batch.cpp
  data/glob.cpp
  data/samples.cpp
  executor.cpp
  files/input_file.cpp
  files/json.cpp
  files/safetensors.cpp
  local_transport.cpp
  rank_threads.cpp
  trainer.cpp)
target_link_libraries(ppl_runtime
  PUBLIC ppl_kernels fmt::fmt Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json)
