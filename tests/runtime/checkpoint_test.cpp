#include <atomic>
#include <future>

#include "runtime/checkpoint/backlog.h"
#include "runtime/checkpoint/manifest.h"
#include "support/files/checksum.h"
#include "tests/catch.h"

namespace ppl {
namespace {

Manifest small_manifest() {
  return {.progression = {.step = 3,
                          .skipped = {2},
                          .samples = 12,
                          .seq_len = 5,
                          .sources = {{"text a", "1f", 9}, {"text b", "2e", 3}}},
          .settings = {{"mesh.tp", "2"}, {"data.source", "text(\"\xff\n\")"}},
          .files = {{"weights-00000.safetensors", {80, "0123456789abcdef"}},
                    {"weights-00001.safetensors", {80, "\"quoted\"\n"}}},
          .weights = {{"w", {.shape = {2, 3}, .tiling = {3, 2, 4}, .ranks = {0, 1}}}}};
}

TEST_CASE("the checksum is XXH64") { CHECK(Checksum().text() == "ef46db3751d8e999"); }

TEST_CASE("a manifest reads back, and no damage to it goes unseen") {
  const std::string text = print_manifest(small_manifest());
  CHECK(print_manifest(parse_manifest(text, "m")) == text);
  // What follows the checksum is only punctuation.
  for (size_t at = 0; at < text.rfind('"'); ++at) {
    std::string damaged = text;
    damaged[at] ^= 1;
    CHECK_THROWS_AS(parse_manifest(damaged, "m"), RunError);
    CHECK_THROWS_WITH(parse_manifest(damaged, "m"), !testing::contains("newer"));
    CHECK_THROWS_AS(parse_manifest(text.substr(0, at), "m"), RunError);
  }
}

TEST_CASE("a manifest that has its checksum must still make sense") {
  Manifest manifest = small_manifest();
  SavedTensor& weight = manifest.weights["w"];
  std::string complaint = "`m`: the weight \"w\" has no valid `ranks`";
  SECTION("a shard is missing") { weight.ranks.pop_back(); }
  SECTION("a shard has no file") { weight.ranks.back() = 2; }
  SECTION("its state has no file") {
    (manifest.state["w:mean"] = weight).file = TensorFile::optimizer;
    complaint = "`m`: the weight \"w\" has no valid `state`";
  }
  SECTION("it is frozen, and has updates") {
    weight.file = TensorFile::frozen;
    weight.updates = 1;
    complaint = "`m`: the weight \"w\" has no valid `updates`";
  }
  SECTION("a step to come is skipped") {
    manifest.progression.skipped = {4};
    complaint = "`m`: it has no valid `skipped`";
  }
  SECTION("its rows don't tile it") {
    weight.tiling.row = 4;
    complaint = "`m`: the weight \"w\" has no valid `row`";
  }
  SECTION("its size overflows") {
    weight.shape = {int64_t{1} << 40, int64_t{1} << 40};
    complaint = "`m`: the weight \"w\" has no valid `shape`";
  }
  SECTION("a file lies outside the folder") {
    manifest.files["../weights-00000.safetensors"];
    complaint = "`m`: it has no valid `files`";
  }
  CHECK_THROWS_WITH(parse_manifest(print_manifest(manifest), "m"), complaint);
}

TEST_CASE("a backlog takes work while the disk lags, up to its bytes") {
  std::promise<void> disk;
  std::atomic<int> done = 0;
  Backlog backlog(20);
  backlog.add(10, [&, ready = disk.get_future().share()] {
    ready.wait();
    ++done;
  });
  backlog.add(10, [&] { ++done; });
  CHECK(done == 0);
  auto done_before_third = std::async(std::launch::async, [&] {
    backlog.add(10, [] {});
    return done.load();
  });
  disk.set_value();
  CHECK(done_before_third.get() >= 1);

  backlog.add(0, [] { throw RunError("full"); });
  backlog.add(0, [&] { ++done; });
  backlog.wait();
  CHECK(backlog.failure() == "full");
  CHECK(done == 2);
}

}  // namespace
}  // namespace ppl
