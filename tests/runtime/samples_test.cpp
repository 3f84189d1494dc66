#include "runtime/data/samples.h"

#include <sys/stat.h>

#include <cstring>
#include <map>
#include <set>

#include "runtime/data/batch.h"
#include "runtime/data/blend.h"
#include "runtime/data/permutation.h"
#include "runtime/data/source.h"
#include "support/error.h"
#include "support/files/glob.h"
#include "tests/catch.h"
#include "tests/scratch.h"

namespace ppl {
namespace {

std::unique_ptr<Samples> open_text(const test::Scratch& folder,
                                   const std::vector<std::string>& patterns,
                                   const Sampling& sampling) {
  TextSource source;
  for (const std::string& pattern : patterns) source.globs.push_back({folder.path(), pattern});
  return open_blend({{{source}}}, sampling);
}

std::vector<int32_t> tokens_of(const Samples& samples, int64_t sample, size_t count) {
  Sample read(static_cast<int64_t>(count) - 1);
  samples.read(sample, read);
  CHECK(std::equal(read.tokens.begin() + 1, read.tokens.end(), read.targets.begin()));
  read.tokens.push_back(read.targets.back());
  return read.tokens;
}

std::string text_of(const Samples& samples, int64_t sample, size_t count) {
  const std::vector<int32_t> tokens = tokens_of(samples, sample, count);
  return {tokens.begin(), tokens.end()};
}

TEST_CASE("globs match files, in the order of their bytes") {
  const test::Scratch scratch;
  const std::filesystem::path folder = scratch.path() / "a [b] *";
  for (const char* name : {"b.txt", "B.txt", "é.txt", "d.txt/x", "d-e/f/g.txt", "d/h.txt", ".i.txt",
                           ".git/j.txt", "k[1].md"}) {
    scratch.write(folder / name, "");
  }
  std::filesystem::create_directory_symlink(folder, folder / "d/loop");
  const auto names = [&](const std::string& pattern) {
    std::string text;
    for (const auto& path : match_glob(folder, pattern)) {
      text += path.string().substr(folder.string().size() + 1) + ' ';
    }
    return text;
  };
  CHECK(names("*.txt") == "B.txt b.txt é.txt ");
  CHECK(names("?.txt") == "B.txt b.txt é.txt ");
  CHECK(names("[a-c].*") == "b.txt ");
  CHECK(names("**/**/*.txt") == "B.txt b.txt d-e/f/g.txt d/h.txt é.txt ");
  CHECK(names("d-e/**") == "d-e/f/g.txt ");
  CHECK(names("*/h.txt") == "d/h.txt ");
  CHECK(names(".*") == ".i.txt ");
  CHECK(names("k[1].md") == "k[1].md ");
  CHECK(names("no/*").empty());
  CHECK(match_glob("elsewhere", scratch.write("z", "")) == std::vector{scratch.path() / "z"});
}

TEST_CASE("unshuffled samples overlap by one token, and start over") {
  const test::Scratch folder;
  folder.write("1", "cd");
  folder.write("2", "");
  folder.write("3", "\r\n\xC3\xA9i");
  folder.write("first", "ab");
  const auto samples = open_text(folder, {"first", "*"}, {3, 256, false});
  CHECK(text_of(*samples, 0, 4) == "abcd");
  CHECK(tokens_of(*samples, 1, 4) == std::vector<int32_t>{'d', '\r', '\n', 0xC3});
  CHECK(text_of(*samples, 2, 4) == "abcd");
}

TEST_CASE("a sample may span many files") {
  const test::Scratch folder;
  std::string text;
  for (int i = 100; i < 200; ++i) {
    const std::string part(300, static_cast<char>(i - 99));
    folder.write(std::to_string(i), part);
    text += part;
  }
  CHECK(text_of(*open_text(folder, {"*"}, {29'999, 256}), 7, 30'000) == text);
}

TEST_CASE("shuffling visits each sample once an epoch, in an order set by the seed") {
  const test::Scratch folder;
  folder.write("text", "abcdefghijklmnopqrstuvwxyz.");
  const auto order = [&](uint64_t seed, int64_t epoch) {
    const auto samples = open_text(folder, {"text"}, {1, 256, true, seed});
    std::string firsts;
    for (int64_t k = 0; k < 26; ++k) firsts += text_of(*samples, 26 * epoch + k, 2)[0];
    return firsts;
  };
  std::string second = order(0, 1);
  CHECK(second == order(0, 1));
  CHECK(second != order(0, 0));
  CHECK(second != order(1, 1));
  std::sort(second.begin(), second.end());
  CHECK(second == "abcdefghijklmnopqrstuvwxyz");
}

TEST_CASE("a permutation is one for any count") {
  const int64_t count = GENERATE(1, 2, 63, 64, 65, 1000);
  std::set<int64_t> seen;
  for (int64_t index = 0; index < count; ++index) seen.insert(permute(index, count, {7}, 0));
  CHECK(std::ssize(seen) == count);
  CHECK(*seen.rbegin() == count - 1);
}

TEST_CASE("all orders of a few samples are about as likely") {
  std::map<int64_t, int> orders;
  for (uint64_t epoch = 0; epoch < 6000; ++epoch) {
    ++orders[3 * permute(0, 3, {1}, epoch) + permute(1, 3, {1}, epoch)];
  }
  CHECK(orders.size() == 6);
  // Five standard deviations.
  for (const auto& order : orders) CHECK(std::abs(order.second - 1000) < 145);
}

TEST_CASE("text that can't be trained on is refused") {
  const test::Scratch folder;
  folder.write("a.txt", "abc");
  folder.write("b.txt", "caf\xC3\xA9");
  REQUIRE(mkfifo((folder.path() / "fifo").c_str(), 0600) == 0);
  const auto refusal = [&](const std::string& pattern, const Sampling& sampling) {
    return folder.failure<RunError>([&] { open_text(folder, {pattern}, sampling); });
  };
  CHECK(refusal("*.md", {2, 256}) == "no file matches `DIR/*.md`");
  CHECK(refusal(".", {2, 256}) == "no file matches `DIR/.`: it is a directory, so add `/*`");
  CHECK(refusal("fifo", {2, 256}) == "can't read `DIR/fifo`: it is not a regular file");
  CHECK(refusal("a.txt", {3, 256}) ==
        "`DIR/a.txt` holds 3 tokens, and one sample needs 4 (seq_len + 1)");
  CHECK(refusal("*.txt", {2, 128}) ==
        "DIR/b.txt: the text has the token 195 at index 3, and the model's vocabulary is only 128");
}

TEST_CASE("a random token depends on the seed, the sample and the position alone") {
  const auto tokens = [](uint64_t seed, int64_t sample, int64_t seq_len) {
    return tokens_of(*open_blend({{{RandomSource{}}}}, {seq_len, 5, true, seed}), sample,
                     seq_len + 1);
  };
  const std::vector<int32_t> some = tokens(0, 3, 200);
  CHECK(std::set(some.begin(), some.end()) == std::set{0, 1, 2, 3, 4});
  CHECK(tokens(0, 3, 10) == std::vector(some.begin(), some.begin() + 11));
  CHECK(tokens(0, 4, 200) != some);
  CHECK(tokens(1, 3, 200) != some);
}

TEST_CASE("a blend keeps its shares from the first sample on, and each source's order") {
  const test::Scratch folder;
  const std::vector<double> weights{0.5, 0.001, 0.3, 0.129, 0.07};
  DataSource blend;
  for (size_t i = 0; i < weights.size(); ++i) {
    const auto first = static_cast<char>(10 * i);
    const std::string text{first, static_cast<char>(first + 1), static_cast<char>(first + 2), 0};
    blend.ingredients.push_back(
        {TokenFiles{.globs = {{"", folder.write(std::to_string(i), text)}}, .bits = 8},
         weights[i]});
  }
  const auto samples = open_blend(blend, {1, 256, false});
  CHECK(samples->epoch() == 15);
  std::vector<int> taken(weights.size());
  double worst = 0;
  bool in_order = true;
  Sample sample(1);
  for (int index = 0; index < 3000; ++index) {
    samples->read(index, sample);
    in_order &= sample.tokens[0] % 10 == taken[sample.tokens[0] / 10]++ % 3;
    for (size_t i = 0; i < weights.size(); ++i)
      worst = std::max(worst, std::abs(taken[i] - (index + 1) * weights[i]));
  }
  CHECK(in_order);
  CHECK(worst <= 1.5);  // A half for each of three levels of pairs.
}

// Sample k holds the token k, and k % 4 of its targets count. Its last token is another document.
struct Numbered : Samples {
  void read(int64_t index, Sample& sample) const override {
    sample.tokens = sample.targets = std::vector(3, static_cast<int32_t>(index));
    sample.documents = {7, 7, 2};
    for (int i = 0; i < 3; ++i) sample.counts[i] = i < index % 4 ? 1 : 0;
  }
  bool masks() const override { return true; }
};

template <typename T>
std::vector<T> rows_of(const Batch& batch, BatchField field, int64_t microbatch) {
  std::vector<T> values(3);
  std::memcpy(values.data(), batch.rows(field, microbatch), 3 * sizeof(T));
  return values;
}

TEST_CASE("a replica weighs its targets by the count of the whole batch, less the padding") {
  const BatchShape shape{.microbatches = 2, .micro_batch = 1, .seq_len = 3, .replicas = 2};
  const std::optional<int64_t> replica = GENERATE(std::optional<int64_t>(), 1);
  std::vector<std::byte> memory(Batch::bytes(shape, replica));
  Batch batch(shape, replica, memory.data());
  batch.load(Numbered(), SampleRange{.first = 5, .end = 8});
  CHECK(batch.counted() == 1 + 2 + 3);
  CHECK(rows_of<int32_t>(batch, BatchField::tokens, 1) == std::vector{6, 6, 6});
  CHECK(rows_of<int32_t>(batch, BatchField::documents, 1) == std::vector{0, 0, 1});
  CHECK(rows_of<int32_t>(batch, BatchField::positions, 1) == std::vector{0, 1, 0});
  CHECK(rows_of<float>(batch, BatchField::loss_weights, 1) == std::vector{1.F / 6, 1.F / 6, 0.F});
  CHECK(rows_of<float>(batch, BatchField::loss_weights, 3) == std::vector{0.F, 0.F, 0.F});
}

}  // namespace
}  // namespace ppl
