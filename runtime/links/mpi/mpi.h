#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/links/mpi/module.h"

namespace ppl {

// The MPI module, loaded. A process starts it once. Every failure is a RunError.
class Mpi {
 public:
  // MPI counts in int.
  static constexpr int64_t max_bytes = int64_t{1} << 30;

  // From PPL_MPI_MODULE if that is set, and otherwise from beside libppl.so, or from the
  // command's lib folder.
  Mpi();

  // Waits for the other processes. MPI must number them as the launcher does.
  void start(int rank, int size) const;
  void finish() const;

  // Between two ranks, messages with one tag pair up in order. Any thread may call these.
  MpiRequest start_send(int peer, int tag, const std::byte* from, int64_t bytes) const;
  MpiRequest start_receive(int peer, int tag, std::byte* to, int64_t bytes) const;

  // Sleeps, where MPI's own waits would spin on a core that another rank needs.
  void wait(MpiRequest request) const;

 private:
  const MpiModule* module_;
};

}  // namespace ppl
