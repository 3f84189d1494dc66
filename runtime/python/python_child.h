#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "support/files/descriptor.h"

namespace ppl {

// A Python process that runs the `main` of one of this folder's modules. The two talk in lines of
// JSON, and child.py has the other side.
//
// Every failure is a RunError whose text completes a sentence about the child's work, as in "the
// chat template needs Python's jinja2".
class PythonChild {
 public:
  // The child has `input`, if there is one, open as its descriptor 3.
  explicit PythonChild(std::string_view module,
                       const std::optional<std::filesystem::path>& input = {});
  PythonChild(const PythonChild&) = delete;
  PythonChild& operator=(const PythonChild&) = delete;
  ~PythonChild();

  void send(std::string line);

  // Throws if the child refuses, has ended, or writes a line of more than `max_bytes`.
  std::string receive(size_t max_bytes);

 private:
  [[noreturn]] void explain_end();

  pid_t process_ = 0;  // 0 once it has been waited for.
  Descriptor line_;
  Descriptor complaints_;  // Its standard error.
  std::string received_;
  size_t taken_ = 0;
};

}  // namespace ppl
