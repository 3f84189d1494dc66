target_sources(ppl_cuda_workspace PRIVATE attention_sizes.cpp matmul_sizes.cpp workspace.cpp)

if(NOT PPL_WITH_CUDA)
  return()
endif()

target_sources(ppl_cuda_host PRIVATE
  attention_graph.cpp
  blas.cpp
  blocked_attention.cpp
  cudnn_plan.cpp
  fused_attention.cpp
  matmul.cpp
  products.cpp)
target_sources(ppl_cuda_kernels PRIVATE attention_blocks.cu copy_tile.cu)
