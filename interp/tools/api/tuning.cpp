#include "interp/tools/api/compilation.h"
#include "interp/tools/api/supervised.h"
#include "interp/tools/driver/tune.h"

namespace ppl::api {

std::vector<Tuning> tune(const Program& program, int ranks, const Options& options) {
  return Supervised<Loaded>(start_supervisor(), program, checked(options))
      .call([ranks](Loaded& loaded) {
        if (ranks < 1 || ranks > most_tuned_ranks)
          throw Diagnostic({}, "`ranks` is {}, and must be from 1 to {}", ranks, most_tuned_ranks);
        Session& session = loaded.session;
        std::vector<Tuning> all;
        for (const ppl::Tuning& own : tune(session, session.target(), ranks, [](const auto&) {})) {
          all.push_back({own.summary, own.blocks, own.outcome.seconds, own.outcome.peak_bytes,
                         own.mfu, own.fits()});
        }
        return all;
      });
}

}  // namespace ppl::api
