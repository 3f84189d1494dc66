#include "support/source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "support/diagnostic.h"
#include "support/text.h"

namespace ppl {
namespace {

Span byte_at(const SourcePtr& source, size_t offset) {
  return {source, static_cast<uint32_t>(offset), static_cast<uint32_t>(offset + 1)};
}

// Otherwise a comment would run on past it, and hide the lines that an editor shows below.
void end_lines_at_lone_returns(std::string& text) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] != '\n') text[at] = '\n';
  }
}

// Stops soon after max_source_bytes, since a device or a pipe may never end.
std::string read_text(const std::filesystem::path& path, const Span& named_at) {
  const auto failure = [&](std::string_view cause) {
    return Diagnostic(named_at, "can't read `{}`: {}", path.string(), cause);
  };
  const auto system_failure = [&] { return failure(std::generic_category().message(errno)); };

  // Without O_NONBLOCK, opening a pipe would wait for a writer that may never come.
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) throw system_failure();
  const std::unique_ptr<const int, void (*)(const int*)> closer(
      &descriptor, [](const int* opened) { close(*opened); });
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || fcntl(descriptor, F_SETFL, 0) != 0) throw system_failure();
  if (S_ISDIR(status.st_mode)) throw failure("it is a directory");

  std::string text;
  std::array<char, 16384> buffer{};
  while (text.size() <= max_source_bytes + text::byte_order_mark.size()) {
    const ssize_t count = read(descriptor, buffer.data(), buffer.size());
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw system_failure();
    if (count > 0) text.append(buffer.data(), count);
  }
  if (text.empty() && S_ISFIFO(status.st_mode)) throw failure("nothing was written to this pipe");
  return text;
}

// Standard input and process substitutions lie in no directory of the user's.
bool names_a_stream(const std::filesystem::path& path) {
  return path == "/dev/stdin" || path.parent_path() == "/dev/fd" ||
         path.parent_path() == "/proc/self/fd";
}

}  // namespace

std::string_view Span::text() const {
  if (!source || begin >= std::min<size_t>(end, source->text.size())) return {};
  return std::string_view(source->text).substr(begin, end - begin);
}

Position position_of(const Span& span) {
  Position position;
  for (const char byte : Span{span.source, 0, span.begin}.text()) {
    if (byte == '\n') {
      position = {position.line + 1, 1};
    } else if (!text::continues_character(byte)) {
      ++position.column;
    }
  }
  return position;
}

std::string describe(const Span& span) {
  if (!span.source) return "<unknown>";
  const Position position = position_of(span);
  return fmt::format("{}:{}:{}", span.source->name, position.line, position.column);
}

SourcePtr make_source(Source source) {
  end_lines_at_lone_returns(source.text);
  if (source.text.starts_with(text::byte_order_mark)) {
    source.text.erase(0, text::byte_order_mark.size());
  }
  auto shared = std::make_shared<const Source>(std::move(source));
  if (shared->text.size() > max_source_bytes) {
    throw Diagnostic(byte_at(shared, max_source_bytes), "`{}` is longer than {} MiB", shared->name,
                     max_source_bytes >> 20)
        .label("the limit is reached here");
  }
  if (const std::optional<text::Flaw> flaw = text::find_flaw(shared->text)) {
    throw Diagnostic(byte_at(shared, flaw->offset), "this is {}", flaw->cause)
        .help(std::string(text::Flaw::advice));
  }
  return shared;
}

SourcePtr read_source(const std::filesystem::path& path, const Span& named_at) {
  Source source{.name = path.string(), .text = read_text(path, named_at)};
  if (!names_a_stream(path)) source.directory = path.parent_path();
  return make_source(std::move(source));
}

}  // namespace ppl
