#pragma once

#include "interp/driver/prepare.h"
#include "interp/eval/script.h"

namespace ppl {

// A script and the machine that it is for. It gives the language `plan()`, `run()` and
// `device_kind()`. It needs a stack of Evaluator::stack_bytes.
class Session {
 public:
  explicit Session(Target target);

  Prepared prepare() { return prepare(script.program, target_); }
  Prepared prepare(const Program& program, const Target& target);

  Script script;

 private:
  Program program_for(const Call& call) const;
  Object plan(const Call& call);
  Object run(const Call& call);
  Object device_kind() const;

  Target target_;
  bool busy_ = false;  // Compiling or training, during which the program's functions are called.
};

}  // namespace ppl
