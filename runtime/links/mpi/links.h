#pragma once

// What runs over MPI, which must have been started and must outlive it.

#include <memory>

#include "runtime/links/mailbox.h"
#include "runtime/links/mpi/mpi.h"
#include "runtime/links/transport.h"

namespace ppl {

std::unique_ptr<Mailbox> make_mpi_mailbox(const Mpi& mpi);

// For a CPU device. Sums add in rank order.
std::unique_ptr<Transport> connect_mpi(const Mpi& mpi, Device& device, int rank,
                                       const Topology& topology);

}  // namespace ppl
