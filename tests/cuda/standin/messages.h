#pragma once

// How NCCL's ranks learn of each other: through memory, or through files in the settings' folder.
// The caller holds the machine's lock.

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ppl::standin {

// It is a violation if that rank has posted on the topic before.
void post(const std::string& topic, int rank, const std::string& message);

// A message from each of the ranks, or nothing while one is missing.
std::optional<std::vector<std::string>> collect(const std::string& topic,
                                                std::span<const int> ranks);

}  // namespace ppl::standin
