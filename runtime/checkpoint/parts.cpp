#include "runtime/checkpoint/parts.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <tuple>

#include "runtime/checkpoint/checkpoint.h"
#include "support/files/checksum.h"
#include "support/files/output_file.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

Tiling tiling_of(const SavedVariable& variable) {
  const Slice& slice = variable.shard.slice;
  const int64_t blocks = variable.shard.blocks.size;
  if (slice.over.size > 1) return {slice.whole, slice.run, variable.elements, blocks};
  const int64_t elements = count_elements(variable.shape) / blocks;
  return {elements, elements, variable.elements, blocks};
}

TensorFile file_of(const SavedVariable& variable) {
  if (variable.kind == SavedVariable::Kind::state) return TensorFile::optimizer;
  return variable.kind == SavedVariable::Kind::frozen ? TensorFile::frozen : TensorFile::weights;
}

fs::path receipt_path(const fs::path& draft, int rank) {
  return draft / fmt::format("receipt-{}", rank);
}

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

  // An optimizer may have a use for infinity.
  void write(const SavedVariable& variable, std::span<const float> values) {
    const float most = variable.kind == SavedVariable::Kind::state
                           ? std::numeric_limits<float>::infinity()
                           : std::numeric_limits<float>::max();
    // With no early exit, the loop is vectorised.
    int wrong = 0;
    for (const float value : values) wrong |= static_cast<int>(!(std::abs(value) <= most));
    if (wrong != 0) throw RunError("`{}` holds values that are not finite", variable.name);
    if (variable.dtype == DType::f32) return write(std::as_bytes(values));
    std::vector<Bf16> narrowed(values.size());
    std::ranges::transform(values, narrowed.begin(), narrow);
    write(std::as_bytes(std::span(narrowed)));
  }

  void list(const std::string& name, const SavedFile& file) {
    receipt_ += fmt::format("{} {} {}\n", name, file.bytes, file.checksum);
  }

  void close() {
    list(name_, {file_->size(), checksum_->text()});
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

// False if the file system has no hard links, or none between these folders. A file that has
// changed since its manifest was written must not spoil the next checkpoint too.
bool link_file(const FrozenFiles& frozen, const std::string& name, const fs::path& draft) {
  const auto saved = frozen.files.find(name);
  const fs::path file = frozen.folder / name;
  std::error_code error;
  if (saved == frozen.files.end() ||
      fs::file_size(file, error) != static_cast<uintmax_t>(saved->second.bytes) ||
      fs::last_write_time(file, error) >
          fs::last_write_time(frozen.folder / manifest_name, error)) {
    return false;
  }
  make_folder(draft);
  fs::create_hard_link(file, draft / name, error);
  return !error;
}

}  // namespace

std::vector<SavedTensor> share_out(const Plan& plan) {
  std::vector<SavedTensor> tensors;
  // Frozen weights are balanced apart, so their files stay the same under another optimizer.
  std::map<TensorFile, std::vector<int64_t>> loads;
  for (size_t i = 0; i < plan.variables.size(); ++i) {
    const SavedVariable& variable = plan.variables[i];
    if (variable.kind == SavedVariable::Kind::state &&
        variable.shape == plan.variables[variable.weight].shape) {
      tensors.push_back(state_like(tensors[variable.weight]));
      continue;
    }
    SavedTensor& saved = tensors.emplace_back(SavedTensor{.shape = variable.shape,
                                                          .dtype = variable.dtype,
                                                          .file = file_of(variable),
                                                          .tiling = tiling_of(variable)});
    std::vector<int64_t>& load = loads[saved.file];
    load.resize(plan.mesh.ranks());
    const int64_t shards = saved.tiling.shards_of_slice(count_elements(variable.shape));
    saved.ranks.assign(saved.tiling.blocks * saved.tiling.slices() * shards, -1);
    for (int pipeline_rank = 0; pipeline_rank < plan.mesh.pp; ++pipeline_rank) {
      if (!plan.ranks[pipeline_rank].variables[i]) continue;
      for (int peer = 0; peer < plan.mesh.peers().size; ++peer) {
        const int rank = plan.mesh.rank_at(pipeline_rank, peer);
        const int64_t slice = variable.shard.slice.over.coordinate(rank);
        const int64_t shard = variable.shard.shards.coordinate(rank);
        if (slice >= saved.tiling.slices() || shard >= shards) continue;  // It has only padding.
        const int64_t block = variable.shard.blocks.coordinate(rank);
        int64_t& writer = saved.ranks[(block * saved.tiling.slices() + slice) * shards + shard];
        if (writer < 0 || load[rank] < load[writer]) writer = rank;
      }
    }
    for (const int64_t rank : saved.ranks) load.at(rank) += saved.tiling.shard;
  }
  return tensors;
}

FrozenFiles find_frozen_files(const Plan& plan, const std::vector<SavedTensor>& tensors,
                              const fs::path& folder) {
  Manifest::Tensors wanted;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].file == TensorFile::frozen) wanted[plan.variables[i].name] = tensors[i];
  }
  if (wanted.empty()) return {};
  Manifest earlier;
  try {
    earlier = Checkpoint(folder).manifest();
  } catch (const RunError&) {
    return {};
  }
  std::erase_if(earlier.weights,
                [](const auto& entry) { return entry.second.file != TensorFile::frozen; });
  if (earlier.weights != wanted) return {};
  return {folder, std::move(earlier.files)};
}

void write_part(const Plan& plan, const std::vector<SavedTensor>& tensors,
                const FrozenFiles& frozen, int rank, Executor& executor, const fs::path& draft,
                Backlog& backlog) {
  std::map<TensorFile, std::vector<size_t>> files;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (std::ranges::count(tensors[i].ranks, rank) > 0) files[tensors[i].file].push_back(i);
  }
  const auto writer = std::make_shared<PartWriter>(draft);
  for (const auto& [kind, variables] : files) {
    const std::string file = file_name(rank, kind);
    if (kind == TensorFile::frozen && link_file(frozen, file, draft)) {
      backlog.add(0, [writer, file, saved = frozen.files.at(file)] { writer->list(file, saved); });
      continue;
    }
    const DType dtype = tensors[variables.front()].dtype;  // That of all in the file.
    std::vector<TensorEntry> entries;
    for (const size_t i : variables)
      entries.push_back({plan.variables[i].name, tensors[i].shard_shape()});
    backlog.add(0, [writer, file, header = safetensors_header(entries, dtype)] {
      writer->open(file, header);
    });
    for (const size_t i : variables) {
      const int64_t elements = count_elements(tensors[i].shard_shape());
      for (int64_t first = 0; first < elements; first += Executor::max_copied) {
        std::vector<float> values(std::min(Executor::max_copied, elements - first));
        executor.read(i, first, values);
        const int64_t bytes = std::ssize(values) * size_of(DType::f32);
        backlog.add(bytes, [writer, variable = plan.variables[i], values = std::move(values)] {
          writer->write(variable, values);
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
