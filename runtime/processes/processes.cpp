#include "runtime/processes/processes.h"

#include "runtime/links/mpi/links.h"
#include "runtime/processes/folder_mailbox.h"
#include "support/error.h"

namespace ppl {

// Once the processes have met, a failure can't be thrown: the others would be left waiting.
template <typename Action>
auto Processes::await(std::string_view what, Action action) {
  return watchdog_.wait_for(name(), what, [&] {
    try {
      return action();
    } catch (const RunError& error) {
      watchdog_.fail(error.what());
    }
  });
}

Processes::Processes(double timeout_seconds) : watchdog_(timeout_seconds, false) {}

Processes::Processes(const Launcher& launcher,
                     const std::optional<std::filesystem::path>& rendezvous, double timeout_seconds,
                     const std::atomic<bool>* stop)
    : launcher_(launcher), watchdog_(timeout_seconds, launcher.processes > 1, stop) {
  const Watchdog::Response meeting(watchdog_, Watchdog::OnStop::end);
  if (count() > 1) meet(rendezvous);
}

Processes::~Processes() = default;

std::string Processes::name() const {
  return launcher_ ? fmt::format("rank {}", rank()) : "the run";
}

void Processes::meet(const std::optional<std::filesystem::path>& rendezvous) {
  if (!launcher_->offers_mpi) {
    why_no_mpi_ = launcher_->name == "srun" ? "srun offers that only with `--mpi=pmix`"
                                            : launcher_->name + " doesn't offer that";
  } else if (rendezvous) {
    why_no_mpi_ = "`--rendezvous` keeps them from using it";
  } else {
    try {
      mpi_ = std::make_unique<Mpi>();
    } catch (const RunError& error) {
      why_no_mpi_ = error.what();
    }
  }

  if (mpi_) {
    watchdog_.wait_for(name(), "the other ranks to start MPI",
                       [&] { mpi_->start(rank(), count()); });
    mailbox_ = make_mpi_mailbox(*mpi_);
  } else if (rendezvous || launcher_->one_node) {
    mailbox_ = meet_in_folder(rendezvous ? *rendezvous : private_folder(), *launcher_, watchdog_);
  } else {
    throw RunError(
        "ranks on several nodes meet through MPI, but {}; on GPUs, `--rendezvous DIR` lets them "
        "meet in a folder that they all see",
        why_no_mpi_);
  }
}

void Processes::send(int peer, std::string_view what, std::string_view message) {
  await(fmt::format("an acknowledgement of {} from rank {}", what, peer),
        [&] { mailbox_->send(peer, message); });
}

std::string Processes::receive(int peer, std::string_view what) {
  return await(fmt::format("{} from rank {}", what, peer), [&] { return mailbox_->receive(peer); });
}

std::vector<std::string> Processes::gather(std::string_view what, std::string_view message) {
  if (rank() != 0) {
    send(0, what, message);
    return {};
  }
  std::vector messages{std::string(message)};
  for (int peer = 1; peer < count(); ++peer) messages.push_back(receive(peer, what));
  return messages;
}

std::string Processes::broadcast(std::string_view what, std::string message) {
  if (rank() != 0) return receive(0, what);
  for (int peer = 1; peer < count(); ++peer) send(peer, what, message);
  return message;
}

void Processes::leave() {
  gather("the end of the run", "");
  broadcast("the end of the run", "");
  if (mpi_) await("the other ranks to end MPI", [&] { mpi_->finish(); });
}

}  // namespace ppl
