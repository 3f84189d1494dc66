#pragma once

#include <functional>
#include <memory>

#include "interp/tools/api/errors.h"
#include "runtime/execute/supervisor.h"

namespace ppl::api {

// A thread that suits the evaluator and the ranks, whatever the host's threads are like.
std::shared_ptr<Supervisor> start_supervisor();

// Holds an object that is made, used and destroyed only in a supervisor's tasks, and throws only
// Errors. If a task is abandoned, the object is never destroyed. Since the task then outlives its
// caller, it captures by value.
template <typename T>
class Supervised {
 public:
  template <typename... Arguments>
  explicit Supervised(std::shared_ptr<Supervisor> supervisor, const Arguments&... arguments)
      : supervisor_(std::move(supervisor)), object_(run([=] { return new T(arguments...); })) {}
  Supervised(const Supervised&) = delete;
  Supervised& operator=(const Supervised&) = delete;

  ~Supervised() {
    try {
      run([object = object_] { delete object; });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // Abandoned, which the next call of the supervisor says again.
    }
  }

  template <typename Task>
  auto call(Task task) const {
    return run([object = object_, task = std::move(task)] { return std::invoke(task, *object); });
  }

  // For another object of the same supervisor.
  const std::shared_ptr<Supervisor>& supervisor() const { return supervisor_; }
  T* get() const { return object_; }

 private:
  template <typename Task>
  auto run(Task task) const {
    try {
      return supervisor_->run(std::move(task));
    } catch (const std::exception&) {
      throw current_error();
    }
  }

  std::shared_ptr<Supervisor> supervisor_;
  T* object_;
};

}  // namespace ppl::api
