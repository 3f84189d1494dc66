#include "interp/tools/api/compilation.h"
#include "interp/tools/api/supervised.h"
#include "interp/tools/export/export_model.h"

namespace ppl::api {

Exported export_model(const Program& program, const Export& request) {
  return Supervised<Loaded>(start_supervisor(), program, Options{.device = Device::cpu})
      .call([request](Loaded& loaded) -> Exported {
        if (request.folder.empty()) throw Diagnostic({}, "the export's `folder` is empty");
        if (request.shard_bytes < 1) throw Diagnostic({}, "`shard_bytes` must be at least 1");
        if (request.adapter && request.shard_bytes != Export().shard_bytes)
          throw Diagnostic({}, "an adapter can't be written in shards: peft reads only one file");
        const ppl::Exported done = ppl::export_model(
            loaded.session.script,
            {request.folder, request.checkpoint, request.bf16 ? DType::bf16 : DType::f32,
             request.shard_bytes, request.tokenizer, request.adapter, request.same_model});
        return {done.checkpoint, done.step, done.files, messages_of(done.warnings)};
      });
}

}  // namespace ppl::api
