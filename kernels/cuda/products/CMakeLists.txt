target_sources(ppl_cuda_workspace PRIVATE
  attention_cost.cpp attention_sizes.cpp attention_tiles.cpp matmul_sizes.cpp workspace.cpp)

if(NOT PPL_WITH_CUDA)
  return()
endif()

target_sources(ppl_cuda_host PRIVATE
  attention_graph.cpp
  blas.cpp
  cudnn_attention.cpp
  cudnn_plan.cpp
  grouped_matmul.cpp
  matmul.cpp
  products.cpp
  tiled_attention.cpp)
