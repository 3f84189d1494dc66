#pragma once

// What one host thread has done, and the rules that a training step puts on it.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ppl::standin {

class Host {
 public:
  static Host& current();

  std::optional<int> gpu;
  std::vector<std::string> ranges;  // NVTX's, outermost first.
  bool capturing = false;

  // "Matmul" becomes "Matmul of 5F3".
  std::string in_range(const std::string& name) const;

  // A thread that has never enqueued only watches the others.
  bool drives() const { return drives_; }

  void enqueued();
  void waited();
  void allocated(const char* call);

  // A step lasts until the next one's first launch, and is judged then. The first is not judged,
  // since all that sets a run up goes under its number.
  void launched(int64_t step);

 private:
  struct Step {
    int64_t number = 0;
    int waits = 0;
    uint64_t launches = 0;
    const char* allocation = nullptr;
  };

  Step step_;
  bool drives_ = false;
  bool enqueued_since_wait_ = false;  // Polling again is part of the same wait.
};

}  // namespace ppl::standin
