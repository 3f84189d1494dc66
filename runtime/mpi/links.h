#pragma once

// What runs over MPI, which must have been started and must outlive it.

#include <memory>

#include "runtime/mailbox.h"
#include "runtime/mpi/mpi.h"
#include "runtime/transport.h"

namespace ppl {

std::unique_ptr<Mailbox> make_mpi_mailbox(const Mpi& mpi);

// For a CPU device. Sums add in rank order.
std::unique_ptr<Transport> connect_mpi(const Mpi& mpi, Device& device, int rank,
                                       const Topology& topology);

}  // namespace ppl
