#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "interp/language/eval/script.h"
#include "interp/tools/driver/prepare.h"

namespace ppl {

class Training;

struct GeneratedToken;
struct GenerationRequest;
struct View;

// A program and its plan, neither of which may outlive their session.
struct Planned {
  Program program;
  std::shared_ptr<const Prepared> prepared;

  const Compiled& compiled() const { return prepared->compiled; }
};

// A script and the machine that it is for. It gives the language `plan()`, `run()`, `evaluate()`,
// `generate()`, the views and `device_kind()`. It needs a stack of Evaluator::stack_bytes.
class Session {
 public:
  explicit Session(Target target);

  const Target& target() const { return target_; }

  Prepared prepare() { return prepare(script.program, target_); }
  Prepared prepare(const Program& program, const Target& target);

  // The same, but it remembers the latest plans.
  Planned plan(const Program& program);

  // As `run()` trains: afresh, and with no checkpoint. Both arguments may be `none`.
  void train(const Program& program, const Argument& steps, const Argument& threads,
             const std::function<void(const Record& line)>& log,
             const std::function<void(Training&)>& at_end = {});

  // Both take the newest checkpoint's weights, or else the starting ones.
  Record evaluate(const Program& program);
  void generate(const Program& program, const GenerationRequest& request,
                const std::function<void(const GeneratedToken&)>& take);

  Script script;
  size_t remembered_plans = 1;
  // Sees each view that the language asks for, with its value. May be empty.
  std::function<void(const View&, const Object&)> on_view;

 private:
  Builtins builtins();
  Program program_for(const Call& call, const Argument& blocks) const;
  Object run(const Call& call);
  Object generate(const Call& call);
  Object value_of(const View& view, const Span& span) const;
  Object device_kind() const;

  Target target_;
  std::deque<Planned> plans_;  // Latest first.
  bool busy_ = false;  // Compiling or training, during which the program's functions are called.
};

}  // namespace ppl
