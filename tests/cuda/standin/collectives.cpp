#include "tests/cuda/standin/collectives.h"

#include <fmt/format.h>

#include <array>
#include <cstring>

namespace ppl::standin {
namespace {

size_t size_of(ncclDataType_t type) {
  switch (type) {
    case ncclUint8: return 1;
    case ncclBfloat16: return 2;
    case ncclInt32:
    case ncclFloat32: return 4;
    default: violation(fmt::format("the stand-in lacks NCCL's type {}", static_cast<int>(type)));
  }
}

float add(float a, float b) { return a + b; }
Bf16 add(Bf16 a, Bf16 b) { return narrow(widen(a) + widen(b)); }

template <typename Element>
void add_element(std::byte* to, const std::byte* from) {
  std::array<Element, 2> terms{};
  std::memcpy(&terms[0], to, sizeof(Element));
  std::memcpy(&terms[1], from, sizeof(Element));
  const Element sum = add(terms[0], terms[1]);
  std::memcpy(to, &sum, sizeof sum);
}

}  // namespace

size_t Collective::Call::bytes() const { return count * size_of(type); }

std::string Collective::Call::describe() const {
  constexpr std::array names{"a transfer", "an all-gather", "a reduce-scatter", "an all-reduce"};
  return fmt::format("{} of {} elements of type {} in order {}", names[static_cast<size_t>(kind)],
                     count, static_cast<int>(type), order);
}

std::vector<Access> Collective::add(size_t member, const void* from, void* to) {
  ++added_;
  const Part& part =
      parts_[member] = {static_cast<const std::byte*>(from), static_cast<std::byte*>(to)};
  const auto one = static_cast<int64_t>(call_.bytes());
  if (call_.kind == Kind::transfer) return {member == 0 ? reads(from, one) : writes(to, one)};

  const int64_t read = call_.kind == Kind::reduce_scatter ? one * std::ssize(parts_) : one;
  const int64_t written = call_.kind == Kind::all_gather ? one * std::ssize(parts_) : one;
  const int64_t own = one * static_cast<int64_t>(member);
  const int64_t in_place = read > written ? own : read < written ? -own : 0;
  const int64_t distance = part.to - part.from;
  if (distance != in_place && distance < read && -distance < written) {
    violation(call_.describe() + " has buffers that overlap, and is not in place");
  }
  return {reads(from, read), writes(to, written)};
}

std::vector<std::byte> Collective::sum(size_t count) const {
  if (call_.type != ncclFloat32 && call_.type != ncclBfloat16) violation("a sum is of integers");
  const auto add_to = call_.type == ncclFloat32 ? add_element<float> : add_element<Bf16>;
  const size_t size = size_of(call_.type);
  std::vector<std::byte> sums(count * size);
  for (size_t i = 0; i < count; ++i) {
    const size_t start = (i + 1) * (2 * call_.order + 1) * 0x9e3779b97f4a7c15 >> 40;
    const auto term = [&](size_t hop) {
      return parts_[(start + hop) % parts_.size()].from + i * size;
    };
    std::memcpy(&sums[i * size], term(0), size);
    for (size_t hop = 1; hop < parts_.size(); ++hop) add_to(&sums[i * size], term(hop));
  }
  return sums;
}

void Collective::run() const {
  const size_t bytes = call_.bytes();
  switch (call_.kind) {
    case Kind::transfer: std::memcpy(parts_[1].to, parts_[0].from, bytes); break;
    case Kind::all_gather:
      for (const Part& part : parts_) {
        for (size_t i = 0; i < parts_.size(); ++i) {
          std::memmove(part.to + i * bytes, parts_[i].from, bytes);
        }
      }
      break;
    case Kind::reduce_scatter: {
      const std::vector<std::byte> sums = sum(call_.count * parts_.size());
      for (size_t i = 0; i < parts_.size(); ++i) std::memcpy(parts_[i].to, &sums[i * bytes], bytes);
      break;
    }
    case Kind::all_reduce: {
      const std::vector<std::byte> sums = sum(call_.count);
      for (const Part& part : parts_) std::memcpy(part.to, sums.data(), bytes);
      break;
    }
  }
}

}  // namespace ppl::standin
