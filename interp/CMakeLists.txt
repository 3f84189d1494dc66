find_package(CLI11 REQUIRED)

add_subdirectory(syntax)

# In the order of evaluation. Of two definitions of a name, programs see the later.
set(stdlib
  stdlib/basics.ppl
  stdlib/layers.ppl
  stdlib/attention.ppl
  stdlib/gpt2.ppl
  stdlib/llama.ppl
  stdlib/configs.ppl
  stdlib/schedules.ppl
  stdlib/rates.ppl
  stdlib/clusters.ppl)
list(JOIN stdlib "," stdlib_names)
list(TRANSFORM stdlib PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(OUTPUT stdlib.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFILES=${stdlib_names} -DOUTPUT=stdlib.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  DEPENDS ${stdlib} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  VERBATIM)

add_library(ppl_interp STATIC
  ${CMAKE_CURRENT_BINARY_DIR}/stdlib.cpp
  driver/apply_layout.cpp
  driver/cluster.cpp
  driver/prepare.cpp
  driver/session.cpp
  driver/stored_weights.cpp
  driver/training.cpp
  driver/tune.cpp
  eval/argument.cpp
  eval/blocks.cpp
  eval/builtins/core.cpp
  eval/builtins/models.cpp
  eval/builtins/schedules.cpp
  eval/builtins/tensors.cpp
  eval/builtins/training.cpp
  eval/calls.cpp
  eval/device_sheet.cpp
  eval/evaluator.cpp
  eval/naming.cpp
  eval/object.cpp
  eval/operators.cpp
  eval/script.cpp
  eval/settings.cpp
  eval/tracer.cpp
  graph/builder.cpp
  graph/graph.cpp
  graph/layout.cpp
  graph/ops/attention.cpp
  graph/ops/collectives.cpp
  graph/ops/copies.cpp
  graph/ops/elementwise.cpp
  graph/ops/embedding.cpp
  graph/ops/leaves.cpp
  graph/ops/matmul.cpp
  graph/ops/norm.cpp
  graph/ops/reductions.cpp
  graph/ops/rope.cpp
  graph/ops/views.cpp
  graph/partitioner.cpp
  passes/add_communication.cpp
  passes/add_optimizer.cpp
  passes/add_reductions.cpp
  passes/assemble.cpp
  passes/balance_layers.cpp
  passes/compile.cpp
  passes/cut_stages.cpp
  passes/differentiate.cpp
  passes/early_replays.cpp
  passes/estimate_costs.cpp
  passes/estimate_step.cpp
  passes/fit_recompute.cpp
  passes/fold_views.cpp
  passes/fuse.cpp
  passes/gather_weights.cpp
  passes/handoffs.cpp
  passes/layer_options.cpp
  passes/lower_jobs.cpp
  passes/match_rules.cpp
  passes/overlap_collectives.cpp
  passes/place_slots.cpp
  passes/place_state.cpp
  passes/price_rules.cpp
  passes/propagate_layouts.cpp
  passes/rates.cpp
  passes/replay.cpp
  passes/schedule.cpp
  passes/set_up_state.cpp
  passes/split_backward.cpp
  passes/verify.cpp
  report/json.cpp
  report/plan_record.cpp
  report/plan_text.cpp
  report/units.cpp
  schedule/annealer.cpp
  schedule/join_backward.cpp
  schedule/list_schedule.cpp
  schedule/lower_bound.cpp
  schedule/order.cpp
  schedule/periodic.cpp
  schedule/place_weight_jobs.cpp
  schedule/placements.cpp
  schedule/policies.cpp
  schedule/search.cpp
  schedule/simulate.cpp)
target_link_libraries(ppl_interp PUBLIC ppl_runtime ppl_syntax PRIVATE nlohmann_json::nlohmann_json)
# Parsing these takes half the time of a typical file here.
target_precompile_headers(ppl_interp PRIVATE
  <algorithm> <deque> <filesystem> <fmt/format.h> <functional> <map> <memory> <optional> <set>
  <span> <string> <unordered_map> <variant> <vector>)

# The whole command but for the GPUs, so that the tests can link it to emulated ones.
add_library(ppl_command OBJECT
  cli/commands.cpp
  cli/main.cpp
  cli/progress.cpp
  cli/schedule_command.cpp
  cli/team.cpp
  cli/test_command.cpp
  cli/tune_command.cpp)
target_link_libraries(ppl_command PUBLIC ppl_interp PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# It only parses arguments, and CLI11 is slow to optimize.
set_source_files_properties(cli/main.cpp PROPERTIES
  COMPILE_DEFINITIONS PPL_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0)

add_executable(ppl)
target_link_libraries(ppl PRIVATE ppl_command ppl_gpu)
if(TARGET ppl_mpi)
  add_dependencies(ppl ppl_mpi)
endif()
