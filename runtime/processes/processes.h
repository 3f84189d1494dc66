#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/execute/watchdog.h"
#include "runtime/links/mailbox.h"
#include "runtime/processes/launcher.h"

namespace ppl {

class Mpi;

// The processes of a run, as one of them sees them. Under a launcher each is one rank; otherwise
// there is only this one, which has all the ranks.
//
// Every process makes the same calls in the same order. `what` names a message for the watchdog,
// which ends the run if it doesn't come or can't be sent.
class Processes {
 public:
  explicit Processes(double timeout_seconds);

  // Meets the others: in `rendezvous` if that is given, or else through MPI, or else in a private
  // folder if they are all on this node. Throws RunError if there is no way to.
  Processes(const Launcher& launcher, const std::optional<std::filesystem::path>& rendezvous,
            double timeout_seconds, const std::atomic<bool>* stop = nullptr);
  ~Processes();

  const std::optional<Launcher>& launcher() const { return launcher_; }
  int rank() const { return launcher_ ? launcher_->rank : 0; }
  int count() const { return launcher_ ? launcher_->processes : 1; }
  std::string name() const;  // "rank 2", or "the run" if it has all the ranks.
  Watchdog& watchdog() { return watchdog_; }

  // Null, for the reason given, unless they met through it.
  const Mpi* mpi() const { return mpi_.get(); }
  const std::string& why_no_mpi() const { return why_no_mpi_; }

  // Rank 0 gets every process's message, and the others get none.
  std::vector<std::string> gather(std::string_view what, std::string_view message);

  // All get rank 0's message.
  std::string broadcast(std::string_view what, std::string message);

  // Waits for all, so that none exits while another has something left to say. The last call.
  void leave();

 private:
  void meet(const std::optional<std::filesystem::path>& rendezvous);
  void send(int peer, std::string_view what, std::string_view message);
  std::string receive(int peer, std::string_view what);
  template <typename Action>
  auto await(std::string_view what, Action action);

  std::optional<Launcher> launcher_;
  Watchdog watchdog_;
  std::unique_ptr<Mpi> mpi_;
  std::string why_no_mpi_;
  std::unique_ptr<Mailbox> mailbox_;
};

}  // namespace ppl
