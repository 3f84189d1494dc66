add_library(ppl_runtime STATIC
  cpu/device.cpp
  cpu/machine.cpp
  cpu/speeds.cpp
  cpu/sum.cpp
  data/batch.cpp
  data/glob.cpp
  data/samples.cpp
  executor.cpp
  files/input_file.cpp
  files/json.cpp
  files/safetensors.cpp
  local_transport.cpp
  machine.cpp
  mpi/links.cpp
  mpi/mpi.cpp
  ordered_transport.cpp
  placement.cpp
  processes/folder_mailbox.cpp
  processes/launcher.cpp
  processes/processes.cpp
  processes/shared_machine.cpp
  rank_threads.cpp
  stall.cpp
  topology.cpp
  trainer.cpp
  watchdog.cpp)
set_source_files_properties(cpu/sum.cpp PROPERTIES COMPILE_OPTIONS -O3) # To be vectorised.
# It leaves the functions of cuda/gpus.h to the executable.
target_link_libraries(ppl_runtime
  PUBLIC ppl_kernels fmt::fmt Threads::Threads
  PRIVATE ppl_cuda_workspace nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_subdirectory(cuda)
add_subdirectory(mpi)
