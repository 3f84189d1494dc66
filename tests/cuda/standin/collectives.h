#pragma once

#include <nccl.h>

#include <string>
#include <vector>

#include "tests/cuda/standin/standin.h"

namespace ppl::standin {

// The bytes that one of NCCL's operations moves, over all its ranks.
class Collective {
 public:
  enum class Kind : uint8_t { transfer, all_gather, reduce_scatter, all_reduce };

  // What the ranks must agree on.
  struct Call {
    Kind kind;
    size_t count;
    ncclDataType_t type;
    uint64_t order = 0;  // Of its sums.

    size_t bytes() const;
    std::string describe() const;
  };

  Collective(const Call& call, size_t members) : call_(call), parts_(members) {}

  const Call& call() const { return call_; }
  bool complete() const { return added_ == parts_.size(); }

  // Takes one rank's buffers, and returns what it touches. A transfer goes from member 0 to
  // member 1.
  std::vector<Access> add(size_t member, const void* from, void* to);

  // Sums are rounded at each hop, and start from a rank that the element and the order decide.
  void run() const;

 private:
  struct Part {
    const std::byte* from;
    std::byte* to;
  };

  std::vector<std::byte> sum(size_t count) const;

  Call call_;
  std::vector<Part> parts_;
  size_t added_ = 0;
};

}  // namespace ppl::standin
