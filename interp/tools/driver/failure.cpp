#include "interp/tools/driver/failure.h"

#include <new>

#include "support/error.h"

namespace ppl {

Diagnostic current_diagnostic() {
  try {
    throw;
  } catch (const Diagnostic& error) {
    return error;
  } catch (const RunError& error) {
    return Diagnostic({}, "{}", error.what());
  } catch (const std::bad_alloc&) {
    return Diagnostic({}, "out of memory");
  } catch (const std::exception& error) {
    return Diagnostic({}, "internal error: {}", error.what())
        .note("this is a fault in ppl, not in the program");
  }
}

}  // namespace ppl
