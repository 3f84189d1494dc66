#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/links/transport.h"

namespace ppl {

// An array, cut as evenly as can be into a part for each member of a group. A part may be empty.
struct Parts {
  int group = 0;
  int members = 1;
  int own = 0;  // This rank's index in the group.
  int64_t elements = 0;
  DType dtype = DType::f32;

  int64_t offset(int member) const { return elements * member / members * size_of(dtype); }
  int64_t bytes(int member) const { return offset(member + 1) - offset(member); }
  int64_t most_bytes() const { return bytes(members - 1); }

  // Of the piece of a part that starts at its byte `first`.
  int64_t bytes(int member, int64_t first, int64_t most) const {
    return std::clamp<int64_t>(bytes(member) - first, 0, most);
  }

  // A sum is taken in pieces, so that one from every member fits in a core's cache.
  int64_t piece_bytes() const {
    constexpr int64_t cache_bytes = int64_t{512} << 10;
    return std::max<int64_t>(cache_bytes / members / Device::alignment, 1) * Device::alignment;
  }
};

// The collectives of the transports that add in rank order, and so give each other's bits.
class OrderedTransport : public Transport {
 public:
  void collective(Collective::Kind kind, Stream& stream, int group, const std::byte* from,
                  std::byte* to, int64_t count, DType dtype) final;
  void all_to_all(Stream& stream, int group, const AllToAll& call) final;

 protected:
  OrderedTransport(Device& device, int rank, const Topology& topology);

  // `whole` gets every member's `part`.
  virtual void gather(Stream& stream, const Parts& parts, const std::byte* part,
                      std::byte* whole) = 0;

  // `part` gets the sum of this rank's part of every member's `whole`.
  virtual void sum(Stream& stream, const Parts& parts, const std::byte* whole, std::byte* part) = 0;

  virtual void swap_pieces(Stream& stream, int group, const AllToAll& call) = 0;

  int rank() const { return rank_; }
  std::optional<int> index_in(int group) const;

  // Of a group that this rank is in. The scratch is on the device, and has a piece for each member.
  const std::vector<int>& members(int group) const { return memberships_[group]->members; }
  std::byte* scratch(int group) const { return memberships_[group]->scratch->base(); }

 private:
  struct Membership {
    std::vector<int> members;
    int index = 0;
    std::unique_ptr<Arena> scratch;
    std::unique_ptr<Event> last_call;
  };

  int rank_;
  std::vector<std::unique_ptr<Membership>>
      memberships_;  // For each group; null if this rank is not in it.
};

}  // namespace ppl
