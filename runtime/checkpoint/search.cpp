#include "runtime/checkpoint/search.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "runtime/checkpoint/folder.h"
#include "runtime/processes/agreement.h"
#include "support/files/input_file.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Rank 0 looks at the folder for all, since each node may have its own idea of what is there.
template <typename Look>
std::string ask_rank_0(Processes& processes, Look look) {
  constexpr std::string_view what = "the list of checkpoints";
  std::string answer;
  all_or_none(processes, what, [&] {
    if (processes.rank() == 0) answer = look();
  });
  return processes.broadcast(what, answer);
}

// Adds the checkpoint to `found`, as whole or as damaged. `step` is 0 if its name tells none.
void examine(const fs::path& path, int64_t step, Processes& processes, NewestCheckpoint& found) {
  constexpr std::string_view what = "word that the checkpoint is whole";
  std::string cause;
  all_or_none(processes, what, [&] {
    try {
      found.whole = std::make_unique<Checkpoint>(path);
      const int64_t saved = found.whole->manifest().progression.step;
      if (step > 0 && saved != step) throw RunError("it holds step {}, not {}", saved, step);
      found.whole->verify(processes.rank(), processes.count());
    } catch (const NewerFormat&) {
      throw;
    } catch (const ReadFault& fault) {
      throw RunError("{}; that may pass, so no earlier checkpoint is used in its place",
                     fault.what());
    } catch (const RunError& error) {
      cause = error.what();
    }
  });
  cause = first_message(processes, what, cause);
  if (cause.empty()) return;
  found.whole.reset();
  found.damaged.push_back({step, path, cause});
}

}  // namespace

NewestCheckpoint find_newest(const fs::path& folder, Processes& processes) {
  std::istringstream steps(ask_rank_0(
      processes, [&] { return fmt::format("{}", fmt::join(list_checkpoints(folder), " ")); }));
  NewestCheckpoint found;
  for (int64_t step = 0; !found.whole && steps >> step;) {
    examine(checkpoint_path(folder, step), step, processes, found);
  }
  return found;
}

NewestCheckpoint find_named(const fs::path& path, Processes& processes) {
  if (ask_rank_0(processes, [&] { return looks_like_checkpoint(path) ? "one" : ""; }).empty()) {
    return find_newest(path, processes);
  }
  NewestCheckpoint found;
  examine(path, 0, processes, found);
  return found;
}

}  // namespace ppl
