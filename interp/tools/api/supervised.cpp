#include "interp/tools/api/supervised.h"

#include <cfenv>
#include <csignal>

#include "interp/language/eval/evaluator.h"

namespace ppl::api {
namespace {

// The threads that this one starts inherit both settings.
void shed_host_settings() {
  // The host's rounding mode, or its flushing of denormals, would change the bits.
  std::fesetenv(FE_DFL_ENV);
  // A closed pipe or a limit on a file's size must fail the write, and not end the process.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

std::shared_ptr<Supervisor> start_supervisor() {
  try {
    auto supervisor = std::make_shared<Supervisor>(Evaluator::stack_bytes);
    supervisor->run(shed_host_settings);
    return supervisor;
  } catch (const std::exception&) {
    throw current_error();
  }
}

}  // namespace ppl::api
