#pragma once

#include "include/ppl/ppl.h"
#include "support/diagnostic.h"

namespace ppl::api {

Message message_of(const Diagnostic& diagnostic);
std::vector<Message> messages_of(const std::vector<Diagnostic>& diagnostics);

// The exception that is being handled, as the API throws it.
Error current_error();

}  // namespace ppl::api
