# Run as a script: gives the check of includes (LAYERS) small trees, under the folder SCRATCH.

# `complaint` is empty if the include is allowed.
function(expect file include complaint)
  file(REMOVE_RECURSE ${SCRATCH})
  file(WRITE ${SCRATCH}/interp/compiler/search/choose_plan.h "")
  file(WRITE ${SCRATCH}/${file} "#include <vector>\n#include ${include}\n")
  execute_process(COMMAND ${CMAKE_COMMAND} -DROOT=${SCRATCH} -DSTAMP=${SCRATCH}/stamp -P ${LAYERS}
    RESULT_VARIABLE failed ERROR_VARIABLE said)
  if(complaint AND NOT (failed AND said MATCHES "${complaint}"))
    message(SEND_ERROR "${file} was allowed to include ${include}\n${said}")
  elseif(failed AND NOT complaint)
    message(SEND_ERROR "${file} was not allowed to include ${include}\n${said}")
  endif()
endfunction()

expect(interp/compiler/search/a.cpp [["interp/compiler/graph/graph.h"]] "")
expect(interp/compiler/graph/a.h [["runtime/plan/batch_shape.h"]] "")
expect(interp/compiler/graph/a.h [["runtime/data/batch.h"]] "`graph` may not use `runtime`")
expect(interp/compiler/compile.cpp [["interp/compiler/search/choose_plan.h"]]
  "`compile` may not use `search`")
expect(interp/compiler/jobs/a.cpp [["../search/choose_plan.h"]] "`jobs` may not use `search`")
expect(interp/compiler/meaning/a.cpp <interp/compiler/jobs/fuse.h> "`meaning` may not use `jobs`")
expect(interp/language/eval/builtins/a.cpp [["interp/compiler/strategy.h"]] "`eval` may not use `strategy`")
expect(runtime/devices/cuda/a.cpp [["runtime/execute/executor.h"]]
  "`devices` may not use `runtime`")
