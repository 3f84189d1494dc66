#include "runtime/mpi/module.h"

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

const char* start(int* rank, int* size) {
  int level = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level) != MPI_SUCCESS) {
    return "MPI_Init_thread failed";
  }
  if (level != MPI_THREAD_MULTIPLE) return "this MPI lacks MPI_THREAD_MULTIPLE";
  int status = MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (status == MPI_SUCCESS) status = MPI_Comm_rank(MPI_COMM_WORLD, rank);
  if (status == MPI_SUCCESS) status = MPI_Comm_size(MPI_COMM_WORLD, size);
  return explain(status);
}

const char* send(int peer, int tag, const std::byte* from, int bytes, MpiRequest* request) {
  return explain(MPI_Isend(from, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, unwrap(request)));
}

const char* receive(int peer, int tag, std::byte* to, int bytes, MpiRequest* request) {
  return explain(MPI_Irecv(to, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, unwrap(request)));
}

const char* test(MpiRequest* request, bool* ended) {
  int flag = 0;
  const int status = MPI_Test(unwrap(request), &flag, MPI_STATUS_IGNORE);
  *ended = flag != 0;
  return explain(status);
}

const char* finish() { return MPI_Finalize() == MPI_SUCCESS ? nullptr : "MPI_Finalize failed"; }

}  // namespace

extern "C" const MpiModule ppl_mpi_module{start, send, receive, test, finish};

}  // namespace ppl
