#pragma once

// All that ppl uses of MPI. Only the module links it, so ppl starts where there is none, and only
// the module is rebuilt for another MPI. Nothing of MPI's or of the C++ library's crosses over.

#include <cstddef>
#include <cstdint>

namespace ppl {

// Room for an MPI_Request.
enum class MpiRequest : uint64_t {};

// Each returns null, or a description of its failure that lasts until the thread's next call.
// Between `start` and `finish`, any threads may call the others at once.
struct MpiModule {
  const char* (*start)(int* rank, int* size);
  const char* (*send)(int peer, int tag, const std::byte* from, int bytes, MpiRequest* request);
  const char* (*receive)(int peer, int tag, std::byte* to, int bytes, MpiRequest* request);
  const char* (*test)(MpiRequest* request, bool* ended);
  const char* (*finish)();
};

extern "C" const MpiModule ppl_mpi_module;

}  // namespace ppl
