#include "runtime/links/mpi/module.h"

#include <mpi.h>

#include <array>

namespace ppl {
namespace {

const char* explain(int status) {
  if (status == MPI_SUCCESS) return nullptr;
  thread_local std::array<char, MPI_MAX_ERROR_STRING> text;
  int length = 0;
  return MPI_Error_string(status, text.data(), &length) == MPI_SUCCESS ? text.data()
                                                                       : "an unknown error";
}

MPI_Request* unwrap(MpiRequest* request) {
  static_assert(sizeof(MPI_Request) <= sizeof(MpiRequest));  // NOLINT(bugprone-sizeof-expression)
  return reinterpret_cast<MPI_Request*>(request);
}

// A program that embeds ppl may use MPI itself. So ppl's messages have a communicator of their own,
// and whoever started MPI ends it.
MPI_Comm ranks = MPI_COMM_NULL;
bool started_here = false;

const char* start(int* rank, int* size) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (ended != 0 || ranks != MPI_COMM_NULL) return "a process can meet the others only once";

  int level = 0;
  started_here = started == 0;
  if (!started_here) {
    MPI_Query_thread(&level);
  } else if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level) != MPI_SUCCESS) {
    return "MPI_Init_thread failed";
  }
  if (level != MPI_THREAD_MULTIPLE) {
    return started_here ? "this MPI lacks MPI_THREAD_MULTIPLE"
                        : "the program started MPI without MPI_THREAD_MULTIPLE";
  }
  int status = MPI_Comm_dup(MPI_COMM_WORLD, &ranks);
  if (status == MPI_SUCCESS) status = MPI_Comm_set_errhandler(ranks, MPI_ERRORS_RETURN);
  if (status == MPI_SUCCESS) status = MPI_Comm_rank(ranks, rank);
  if (status == MPI_SUCCESS) status = MPI_Comm_size(ranks, size);
  return explain(status);
}

const char* send(int peer, int tag, const std::byte* from, int bytes, MpiRequest* request) {
  return explain(MPI_Isend(from, bytes, MPI_BYTE, peer, tag, ranks, unwrap(request)));
}

const char* receive(int peer, int tag, std::byte* to, int bytes, MpiRequest* request) {
  return explain(MPI_Irecv(to, bytes, MPI_BYTE, peer, tag, ranks, unwrap(request)));
}

const char* test(MpiRequest* request, bool* ended) {
  int flag = 0;
  const int status = MPI_Test(unwrap(request), &flag, MPI_STATUS_IGNORE);
  *ended = flag != 0;
  return explain(status);
}

const char* finish() {
  if (!started_here) return nullptr;
  return MPI_Finalize() == MPI_SUCCESS ? nullptr : "MPI_Finalize failed";
}

}  // namespace

extern "C" const MpiModule ppl_mpi_module{start, send, receive, test, finish};

}  // namespace ppl
