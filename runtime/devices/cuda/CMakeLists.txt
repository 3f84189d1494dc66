# ppl_gpu implements gpus.h. Only executables link it, so that tests can link ppl_gpu_emulated.
add_library(ppl_gpu INTERFACE)

if(NOT PPL_WITH_CUDA)
  add_library(ppl_gpu_absent OBJECT absent.cpp)
  target_link_libraries(ppl_gpu_absent PUBLIC ppl_options fmt::fmt)
  target_sources(ppl_gpu INTERFACE $<TARGET_OBJECTS:ppl_gpu_absent>)
  return()
endif()

add_library(ppl_cuda_device OBJECT
  caller.cpp
  communicators.cpp
  device.cpp
  environment.cpp
  gpus.cpp
  nccl_transport.cpp
  profile.cpp
  splits.cpp
  stream.cpp)
target_link_libraries(ppl_cuda_device PUBLIC ppl_cuda_host)
ppl_compile_in_batches(ppl_cuda_device)

target_sources(ppl_gpu INTERFACE $<TARGET_OBJECTS:ppl_cuda_device> $<TARGET_OBJECTS:ppl_cuda_host>)
target_link_libraries(ppl_gpu INTERFACE ppl_cuda_host ppl_cuda_kernels)
