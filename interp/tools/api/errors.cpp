#include "interp/tools/api/errors.h"

#include <algorithm>
#include <mutex>

#include "interp/tools/driver/failure.h"
#include "interp/tools/driver/team.h"
#include "kernels/notices.h"
#include "runtime/execute/supervisor.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace ppl::api {
namespace {

using Handler = std::function<void(std::string_view)>;

struct Notices {
  std::recursive_mutex mutex;  // A handler may replace itself.
  std::shared_ptr<const Handler> handler;
};

// Never destroyed, since an abandoned run's threads outlive the statics.
Notices& notices() {
  static auto* const one = new Notices;
  return *one;
}

void pass_on(const char* text) {
  const std::lock_guard lock(notices().mutex);
  const std::shared_ptr<const Handler> handler = notices().handler;
  if (*handler) (*handler)(text::printable_lines(text));
}

}  // namespace

Error::Error(Kind kind, Message message)
    : kind_(kind), message_(std::make_shared<const Message>(std::move(message))) {}

const char* Error::what() const noexcept { return message_->text.c_str(); }

Message message_of(const Diagnostic& diagnostic) {
  Message message{.headline = diagnostic.headline,
                  .text = render(diagnostic),
                  .colored = render(diagnostic, true)};
  if (const Span& span = diagnostic.primary.span; span.source) {
    const Position position = position_of(span);
    message.file = span.source->name;
    message.line = position.line;
    message.column = position.column;
  }
  return message;
}

std::vector<Message> messages_of(const std::vector<Diagnostic>& diagnostics) {
  std::vector<Message> messages(diagnostics.size());
  std::ranges::transform(diagnostics, messages.begin(), message_of);
  return messages;
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const Abandoned& error) {
    const std::string text = text::printable_lines(error.what());
    const std::string line = text.substr(0, text.find('\n'));
    return {Error::Kind::abandoned,
            {.headline = line.substr(line.find(' ') + 1), .text = text, .colored = text}};
  } catch (const Interrupted& error) {
    return {Error::Kind::failure, message_of(Diagnostic({}, "{}", error.what()))};
  } catch (const FailedElsewhere& error) {
    return {Error::Kind::elsewhere, message_of(Diagnostic({}, "{}", error.what()))};
  } catch (const std::exception&) {
    return {Error::Kind::failure, message_of(current_diagnostic())};
  }
}

void set_notice_handler(Handler handler) {
  const std::lock_guard lock(notices().mutex);
  notices().handler = std::make_shared<const Handler>(std::move(handler));
  notice_handler = pass_on;
}

}  // namespace ppl::api
