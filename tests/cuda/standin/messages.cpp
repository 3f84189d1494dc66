#include "tests/cuda/standin/messages.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "tests/cuda/standin/settings.h"
#include "tests/cuda/standin/standin.h"

namespace ppl::standin {
namespace {

// Never destroyed, since threads may be polling it when the process exits.
std::map<std::string, std::string>& in_memory() {
  static auto& messages = *new std::map<std::string, std::string>;
  return messages;
}

std::string path_of(const std::string& topic, int rank) {
  return fmt::format("{}/{}-from-{}", settings().folder, topic, rank);
}

bool exists(const std::string& path) {
  return settings().folder.empty() ? in_memory().contains(path) : std::filesystem::exists(path);
}

std::string read(const std::string& path) {
  if (settings().folder.empty()) return in_memory().at(path);
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

}  // namespace

void post(const std::string& topic, int rank, const std::string& message) {
  const std::string path = path_of(topic, rank);
  if (exists(path)) violation(fmt::format("two callers are rank {} of one communicator", rank));
  if (settings().folder.empty()) {
    in_memory()[path] = message;
    return;
  }
  // Renamed into place, so that nobody reads half of it.
  const std::string draft = path + ".draft";
  if (!(std::ofstream(draft) << message << std::flush)) violation("can't write " + draft);
  std::filesystem::rename(draft, path);
}

std::optional<std::vector<std::string>> collect(const std::string& topic,
                                                std::span<const int> ranks) {
  if (!std::ranges::all_of(ranks, [&](int rank) { return exists(path_of(topic, rank)); })) {
    return std::nullopt;
  }
  std::vector<std::string> messages;
  for (const int rank : ranks) messages.push_back(read(path_of(topic, rank)));
  return messages;
}

}  // namespace ppl::standin
