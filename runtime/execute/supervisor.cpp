#include "runtime/execute/supervisor.h"

#include <cstring>
#include <utility>

#include "support/error.h"

namespace ppl {
namespace {

thread_local std::shared_ptr<Supervisor::Link> own_link;

}  // namespace

void Supervisor::Link::abandon(const std::string& text) {
  const std::lock_guard lock(mutex_);
  abandoned_ = text;
  changed_.notify_all();
}

void Supervisor::Link::settle() {
  const std::lock_guard lock(mutex_);
  settled_ = true;
  changed_.notify_all();
}

void Supervisor::Link::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return task_ || closing_; });
    if (!task_) return;
    lock.unlock();
    std::exception_ptr failure;
    try {
      task_();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    task_ = nullptr;
    failure_ = std::move(failure);
    changed_.notify_all();
  }
}

Supervisor::Supervisor(size_t stack_bytes) {
  const auto start = [](void* link) -> void* {
    const std::unique_ptr<std::shared_ptr<Link>> given(static_cast<std::shared_ptr<Link>*>(link));
    own_link = *given;
    own_link->serve();
    return nullptr;
  };
  // std::thread has no say in the size of its stack.
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  auto* link = new std::shared_ptr<Link>(link_);
  const int error = pthread_create(&thread_, &attributes, start, link);
  pthread_attr_destroy(&attributes);
  if (error == 0) return;
  delete link;
  throw RunError("can't start a thread: {}", std::strerror(error));
}

Supervisor::~Supervisor() {
  std::unique_lock lock(link_->mutex_);
  if (link_->abandoned_) {
    link_->changed_.wait(lock, [&] { return link_->settled_; });
    pthread_detach(thread_);
    return;
  }
  link_->closing_ = true;
  link_->changed_.notify_all();
  lock.unlock();
  pthread_join(thread_, nullptr);
}

bool Supervisor::abandoned() const {
  const std::lock_guard lock(link_->mutex_);
  return link_->abandoned_.has_value();
}

std::shared_ptr<Supervisor::Link> Supervisor::current() { return own_link; }

void Supervisor::perform(std::function<void()> task) {
  Link& link = *link_;
  std::unique_lock lock(link.mutex_);
  if (!link.abandoned_) {
    link.task_ = std::move(task);
    link.changed_.notify_all();
    link.changed_.wait(lock, [&] { return !link.task_ || link.abandoned_; });
  }
  if (link.abandoned_) throw Abandoned(*link.abandoned_);
  if (link.failure_) std::rethrow_exception(std::exchange(link.failure_, nullptr));
}

}  // namespace ppl
