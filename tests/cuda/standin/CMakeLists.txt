# An executable that links this gets the product's kernels and their host code, on the stand-in.
add_library(ppl_standin OBJECT
  collectives.cpp
  cudart.cpp
  graphs.cpp
  host.cpp
  launches.cpp
  messages.cpp
  machine.cpp
  memory.cpp
  nccl.cpp
  nccl_setup.cpp
  nvtx.cpp
  open_library.cpp
  pairing.cpp
  settings.cpp)
target_sources(ppl_standin INTERFACE $<TARGET_OBJECTS:ppl_standin> $<TARGET_OBJECTS:ppl_cuda_host>)
target_link_libraries(ppl_standin PUBLIC ppl_cuda_host ppl_emulated_kernels Threads::Threads)
target_compile_options(ppl_standin PRIVATE -O1)

# Context::prepare, cuda::capture and cuda::sum_parts. If a signature changes, linking fails.
set(prepare _ZN3ppl4cuda7Context7prepareERKNS_6KernelESt4spanIKiLm18446744073709551615EE)
set(capture _ZN3ppl4cuda7captureEP11CUstream_stRKSt8functionIFvvEE)
set(sum _ZN3ppl4cuda9sum_partsEP11CUstream_stPSt4bytePKS3_ilNS_5DTypeE)
set_source_files_properties(launches.cpp PROPERTIES COMPILE_DEFINITIONS
  "PREPARE_SYMBOL=\"${prepare}\";CAPTURE_SYMBOL=\"${capture}\";SUM_SYMBOL=\"${sum}\"")
target_link_options(ppl_standin INTERFACE
  LINKER:--wrap=${prepare},--wrap=${capture},--wrap=${sum},--export-dynamic)
ppl_compile_in_batches(ppl_standin)

# gpus.h, by the product's own objects.
add_library(ppl_gpu_emulated INTERFACE)
target_sources(ppl_gpu_emulated INTERFACE $<TARGET_OBJECTS:ppl_cuda_device>)
target_link_libraries(ppl_gpu_emulated INTERFACE ppl_standin)
