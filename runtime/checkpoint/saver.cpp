#include "runtime/checkpoint/saver.h"

#include "runtime/checkpoint/parts.h"
#include "runtime/execute/trainer.h"
#include "runtime/processes/agreement.h"
#include "support/files/output_file.h"
#include "support/poll.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// For a network file system to show a receipt that another node has written.
constexpr auto receipt_patience = 120s;

// Its tasks hold no bytes, so with room for one it never keeps a step waiting.
std::unique_ptr<Backlog> make_committer() { return std::make_unique<Backlog>(1); }

void rethrow(const Backlog& backlog) {
  if (const std::string failure = backlog.failure(); !failure.empty())
    throw RunError("{}", failure);
}

}  // namespace

Saver::Saver(fs::path folder, Retention retention, const Plan& plan, Processes& processes)
    : folder_(std::move(folder)),
      retention_(retention),
      plan_(plan),
      processes_(processes),
      tensors_(share_out(plan)) {
  constexpr std::string_view what = "word that the checkpoints' folder is locked";
  all_or_none(processes, what, [&] {
    if (processes.rank() == 0) word_ = lock_.emplace(folder_).word();
  });
  word_ = processes.broadcast(what, word_);
  all_or_none(processes, what, [&] {
    if (lock_ || FolderLock::word_in(folder_) == word_) return;
    throw RunError(
        "ranks 0 and {} see different folders at `{}`: checkpoints need one that all share",
        processes.rank(), folder_.string());
  });
}

// After a failure elsewhere, a save that needs no other process still ends well.
Saver::~Saver() {
  writers_.clear();
  end_commit(Parts::abandoned);
}

void Saver::start(Trainer& trainer, Manifest manifest, const std::optional<fs::path>& previous,
                  int64_t most_bytes) {
  wait();
  const Progression& progression = manifest.progression;
  step_ = progression.step;
  // Without `newest`, only an interim one displaces any, and finding those reads every manifest.
  unpruned_ = retention_.newest || manifest.interim ? step_ : std::nullopt;
  parts_ = Parts::coming;
  const int64_t ranks = plan_.mesh.ranks() / processes_.count();
  for (int64_t own = 0; own < ranks; ++own) {
    writers_.push_back(std::make_unique<Backlog>(most_bytes / ranks));
  }
  const fs::path draft = draft_path(folder_, word_, progression.step);
  const FrozenFiles frozen =
      previous ? find_frozen_files(plan_, tensors_, *previous) : FrozenFiles{};
  trainer.on_each_rank([&](int rank, Executor& executor) {
    Backlog& writer = *writers_[rank % ranks];
    try {
      write_part(plan_, tensors_, frozen, rank, executor, draft, writer);
    } catch (const std::exception&) {
      writer.add(0, [failure = std::current_exception()] { std::rethrow_exception(failure); });
    }
  });
  if (!lock_) return;
  manifest.milestone = retention_.is_milestone(progression.step);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const SavedVariable& variable = plan_.variables[i];
    Manifest::Tensors& list =
        variable.kind == SavedVariable::Kind::state ? manifest.state : manifest.weights;
    SavedTensor& saved = list[variable.name] = tensors_[i];
    if (variable.kind == SavedVariable::Kind::trained)
      saved.updates = progression.updates() - trainer.missed_updates(i);
  }
  committer_ = make_committer();
  committer_->add(0, [this, manifest = std::move(manifest)] { commit(manifest); });
}

void Saver::amend(const Manifest& manifest) const {
  if (lock_) lock_->amend(manifest);
}

// A backlog drops what follows a failure, so a save that fails displaces nothing.
void Saver::prune() {
  const std::optional<int64_t> step = std::exchange(unpruned_, std::nullopt);
  if (!step || !lock_) return;
  if (!committer_) committer_ = make_committer();
  committer_->add(0, [this, step] { lock_->prune(*step, retention_); });
}

bool Saver::failed() const {
  const auto failed = [](const auto& backlog) { return backlog && !backlog->failure().empty(); };
  return failed(committer_) || std::ranges::any_of(writers_, failed);
}

void Saver::wait() {
  if (!step_) return end_commit(Parts::written);
  const int64_t step = *std::exchange(step_, std::nullopt);
  try {
    all_or_none(processes_, "word that the ranks have written their checkpoint", [&] {
      const auto writers = std::exchange(writers_, {});
      for (const auto& writer : writers) writer->wait();
      for (const auto& writer : writers) rethrow(*writer);
    });
    all_or_none(processes_, "word that the checkpoint is saved",
                [&] { end_commit(Parts::written); });
  } catch (const RunError& error) {
    unpruned_.reset();
    end_commit(Parts::abandoned);
    std::error_code ignored;
    if (lock_) fs::remove_all(draft_path(folder_, word_, step), ignored);
    throw RunError("can't save the checkpoint of step {}: {}", step, error.what());
  }
}

// Throws only if the parts are written.
void Saver::end_commit(Parts parts) {
  if (!committer_) return;
  parts_ = parts;
  const std::unique_ptr<Backlog> committer = std::move(committer_);
  committer->wait();
  if (parts == Parts::written) rethrow(*committer);
}

void Saver::commit(Manifest manifest) {
  const int64_t step = manifest.progression.step;
  const fs::path draft = draft_path(folder_, word_, step);
  auto deadline = Clock::now() + receipt_patience;
  int rank = 0;
  poll_until(50ms, [&] {
    const Parts parts = parts_;
    while (rank < plan_.mesh.ranks() && take_receipt(draft, rank, manifest)) ++rank;
    if (rank == plan_.mesh.ranks()) return true;
    if (parts == Parts::coming) deadline = Clock::now() + receipt_patience;
    if (parts != Parts::abandoned && Clock::now() < deadline) return false;
    throw RunError("the files of rank {} are not in `{}`", rank, draft.string());
  });
  write_file(draft / manifest_name, print_manifest(manifest));
  for (const int64_t damaged : std::exchange(damaged_, {})) lock_->set_aside(damaged, "damaged");
  lock_->publish(step);
}

}  // namespace ppl
