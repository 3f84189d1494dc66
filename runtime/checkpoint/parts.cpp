#include "runtime/checkpoint/parts.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <tuple>

#include "runtime/checkpoint/safetensors.h"
#include "support/files/checksum.h"
#include "support/files/output_file.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

Tiling tiling_of(const PlannedWeight& weight) {
  const Slice& slice = weight.portion.slice;
  if (slice.over.size > 1) return {slice.whole, slice.run, weight.portion_elements};
  const int64_t elements = count_elements(weight.shape);
  return {elements, elements, weight.portion_elements};
}

fs::path receipt_path(const fs::path& draft, int rank) {
  return draft / fmt::format("receipt-{}", rank);
}

// An array on the device, and its entry in a file.
struct Piece {
  Ref place;
  TensorEntry entry;
};

// What a backlog's tasks share, as they write one rank's files one after another.
class PartWriter {
 public:
  explicit PartWriter(fs::path draft) : draft_(std::move(draft)) {}

  void open(const std::string& name, std::string_view header) {
    make_folder(draft_);
    name_ = name;
    file_ = std::make_unique<OutputFile>(draft_ / name);
    checksum_.emplace();
    write(std::as_bytes(std::span(header)));
  }

  void write(const std::string& tensor, std::span<const float> values) {
    // With no early exit, the loop is vectorised.
    int wrong = 0;
    for (const float value : values) wrong |= static_cast<int>(!std::isfinite(value));
    if (wrong != 0) throw RunError("`{}` holds values that are not finite", tensor);
    write(std::as_bytes(values));
  }

  void close() {
    receipt_ += fmt::format("{} {} {}\n", name_, file_->size(), checksum_->text());
    written_.push_back(std::move(file_));
  }

  // Only here does it wait for the disk, so the system's cache takes the files at once.
  void sign(int rank) {
    for (const auto& file : written_) file->finish();
    make_folder(draft_);
    const fs::path unsigned_receipt = receipt_path(draft_, rank) += ".draft";
    write_file(unsigned_receipt, receipt_);
    rename_path(unsigned_receipt, receipt_path(draft_, rank));
  }

 private:
  void write(std::span<const std::byte> bytes) {
    checksum_->add(bytes);
    file_->write(bytes);
  }

  fs::path draft_;
  std::string name_;
  std::unique_ptr<OutputFile> file_;
  std::optional<Checksum> checksum_;
  std::vector<std::unique_ptr<OutputFile>> written_;
  std::string receipt_;
};

// By file.
std::map<std::string, std::vector<Piece>> pieces_of(
    const Plan& plan, const std::map<std::string, SavedWeight>& weights, int rank) {
  std::map<std::string, std::vector<Piece>> files;
  for (size_t i = 0; i < plan.weights.size(); ++i) {
    const std::string& path = plan.weights[i].path;
    const SavedWeight& saved = weights.at(path);
    if (std::ranges::count(saved.ranks, rank) == 0) continue;
    const auto add = [&](StateArrayKind kind, const std::optional<Ref>& place) {
      if (!place) return;
      files[file_name(rank, kind)].push_back(
          {*place, {tensor_name(path, kind), saved.piece_shape()}});
    };
    const HeldWeight& held = plan.program_of(rank).weights[i].value();
    add(StateArrayKind::values, held.values);
    add(StateArrayKind::mean, held.mean);
    add(StateArrayKind::variance, held.variance);
  }
  return files;
}

}  // namespace

std::map<std::string, SavedWeight> share_out(const Plan& plan) {
  std::map<std::string, SavedWeight> weights;
  std::vector<int64_t> load(plan.mesh.ranks());
  for (size_t i = 0; i < plan.weights.size(); ++i) {
    const PlannedWeight& weight = plan.weights[i];
    SavedWeight& saved =
        weights[weight.path] = {.shape = weight.shape, .tiling = tiling_of(weight)};
    const int64_t shards = saved.tiling.pieces_of_slice(count_elements(weight.shape));
    saved.ranks.assign(saved.tiling.slices() * shards, -1);
    for (int place = 0; place < plan.mesh.pp; ++place) {
      const std::optional<HeldWeight>& held = plan.ranks[place].weights[i];
      if (!held) continue;
      saved.trained = held->mean.has_value();
      for (int peer = 0; peer < plan.mesh.peers().size; ++peer) {
        const int rank = plan.mesh.rank_at(place, peer);
        const int64_t slice = weight.portion.slice.over.coordinate(rank);
        const int64_t shard = weight.portion.shards.coordinate(rank);
        if (slice >= saved.tiling.slices() || shard >= shards) continue;  // It has only padding.
        int64_t& writer = saved.ranks[slice * shards + shard];
        if (writer < 0 || load[rank] < load[writer]) writer = rank;
      }
    }
    for (const int64_t rank : saved.ranks)
      load.at(rank) += saved.tiling.piece * (saved.trained ? 3 : 1);
  }
  return weights;
}

void write_part(const Plan& plan, const std::map<std::string, SavedWeight>& weights, int rank,
                Executor& executor, const fs::path& draft, Backlog& backlog) {
  const auto writer = std::make_shared<PartWriter>(draft);
  for (const auto& [file, pieces] : pieces_of(plan, weights, rank)) {
    std::vector<TensorEntry> entries;
    for (const Piece& piece : pieces) entries.push_back(piece.entry);
    backlog.add(0, [writer, file = file, header = safetensors_header(entries, DType::f32)] {
      writer->open(file, header);
    });
    for (const auto& [place, entry] : pieces) {
      const int64_t elements = count_elements(entry.shape);
      for (int64_t first = 0; first < elements; first += Executor::piece) {
        std::vector<float> values(std::min(Executor::piece, elements - first));
        executor.read(place, first, values);
        const int64_t bytes = std::ssize(values) * size_of(DType::f32);
        backlog.add(bytes, [writer, name = entry.name, values = std::move(values)] {
          writer->write(name, values);
        });
      }
    }
    backlog.add(0, [writer] { writer->close(); });
  }
  backlog.add(0, [writer, rank] { writer->sign(rank); });
}

bool take_receipt(const fs::path& draft, int rank, Manifest& manifest) {
  std::ignore = reopen_folder(draft);
  const fs::path path = receipt_path(draft, rank);
  std::ifstream receipt(path);
  if (!receipt) return false;
  std::string name;
  for (SavedFile file; receipt >> name >> file.bytes >> file.checksum;) manifest.files[name] = file;
  if (!receipt.eof()) throw RunError("can't read `{}`", path.string());
  receipt.close();
  std::error_code ignored;
  fs::remove(path, ignored);
  return true;
}

}  // namespace ppl
