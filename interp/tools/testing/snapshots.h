#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "interp/language/eval/script.h"

namespace ppl {

std::filesystem::path snapshots_of(std::filesystem::path program);

// The values that one program's tests have recorded. Those of x.ppl are in x.snap.json, by the name
// of the test and then of the snapshot.
class Snapshots {
 public:
  // With `update`, a snapshot that is new or has changed is recorded, where it would fail.
  Snapshots(std::filesystem::path program, bool update);

  // `snapshot(value, name)`. This must outlive its calls.
  Builtin builtin();

  // The snapshots that follow belong to this test, which is filed as "name (2)" if it is the
  // script's second of that name.
  void enter(const Script& script, const ast::Test& test);

  // Writes the file if anything has changed, and returns the number of snapshots that did. If every
  // test ran to its end, which `complete` says, those that none took are dropped.
  int save(bool complete);

 private:
  using Json = nlohmann::ordered_json;

  Object take(const Call& call);
  const Json& stored(const Span& span);

  std::filesystem::path path_;
  bool update_;
  std::optional<std::string> test_;
  std::optional<Json> stored_;
  Json taken_ = Json::object();
};

}  // namespace ppl
