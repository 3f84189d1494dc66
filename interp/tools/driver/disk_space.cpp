#include "interp/tools/driver/disk_space.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <numeric>

#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/prepare.h"
#include "interp/tools/driver/saving.h"
#include "interp/tools/report/units.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/parts.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// A run that is meant to be stopped by hand may name far more steps than any disk could follow.
constexpr int64_t most_saves_foreseen = 100;

struct CheckpointSize {
  int64_t bytes = 0;
  int64_t frozen_bytes = 0;  // Of those. Checkpoints share them.
  int64_t largest_file_bytes = 0;
};

// Without the headers and the manifest.
CheckpointSize measure_checkpoint(const Plan& plan) {
  std::map<std::string, int64_t> files;
  CheckpointSize size;
  for (const SavedTensor& tensor : share_out(plan)) {
    const int64_t bytes = count_elements(tensor.shard_shape()) * size_of(tensor.dtype);
    for (const int64_t rank : tensor.ranks) files[file_name(rank, tensor.file)] += bytes;
    if (tensor.file == TensorFile::frozen) size.frozen_bytes += bytes * std::ssize(tensor.ranks);
  }
  for (const auto& [name, bytes] : files) {
    size.bytes += bytes;
    size.largest_file_bytes = std::max(size.largest_file_bytes, bytes);
  }
  return size;
}

// The most checkpoints that the folder will hold at once, beyond those that it has.
int64_t count_added(const Prepared& prepared, int64_t steps_taken, int64_t last_step) {
  const CheckpointSettings& wanted = prepared.settings.checkpoint;
  const auto before_last = [&](std::optional<int64_t> every) {
    return every ? (last_step - 1) / *every - steps_taken / *every : 0;
  };
  const int64_t milestones = before_last(wanted.retain_every);
  int64_t regular = before_last(wanted.every);
  if (wanted.every && wanted.retain_every)
    regular -= before_last(std::lcm(*wanted.every, *wanted.retain_every));
  const auto steps = static_cast<double>(last_step - steps_taken);
  const std::optional<double> interval = interim_seconds(wanted);
  const auto interim = static_cast<int64_t>(
      interval ? std::min(steps - 1, steps * prepared.compiled.step.seconds / *interval) : 0);

  // An old checkpoint goes only once the new one is whole, which the last one's room allows for.
  const Retention retention{wanted.retain, wanted.retain_every};
  std::vector<int64_t> held = list_displaceable(*wanted.dir, retention);
  std::erase_if(held, [&](int64_t step) { return retention.is_milestone(step); });
  const int64_t vacant = std::max<int64_t>(retention.kept() - std::ssize(held), 0);
  const int64_t others =
      wanted.retain ? std::min(regular + interim, vacant) : regular + std::min(interim, vacant);
  return std::min(milestones + others + 1, most_saves_foreseen);
}

// A quota doesn't show in the free space, so this reserves the bytes for a moment, in a file that
// has no name. Many network file systems can't do that, and then there is no telling.
bool quota_allows(const fs::path& folder, int64_t bytes) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
  if (descriptor < 0) return errno != EDQUOT;
  const bool allowed = fallocate(descriptor, 0, 0, bytes) == 0 || errno != EDQUOT;
  close(descriptor);
  return allowed;
}

}  // namespace

void require_disk_space(const Prepared& prepared, int64_t steps_taken, int64_t last_step) {
  const Settings& settings = prepared.settings;
  if (!settings.checkpoint.dir || steps_taken >= last_step) return;
  const Span& span = settings.span_of("checkpoint.dir");
  const std::string dir = settings.checkpoint.dir->string();
  fs::path folder = resolved(dir);
  while (!is_there(folder) && folder.has_relative_path()) folder = folder.parent_path();

  const CheckpointSize size = measure_checkpoint(prepared.compiled.assembly.plan);
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
                      static_cast<rlim_t>(size.largest_file_bytes) > limit.rlim_cur) {
    throw Diagnostic(
        span, "a checkpoint has a file of {}, and this process may write only {} to one",
        format_bytes(size.largest_file_bytes), format_bytes(static_cast<double>(limit.rlim_cur)))
        .help("`ulimit -f` sets that limit");
  }

  const int64_t count =
      blaming(span, [&] { return count_added(prepared, steps_taken, last_step); });
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  const double needed =
      static_cast<double>(size.frozen_bytes) +
      static_cast<double>(count) * static_cast<double>(size.bytes - size.frozen_bytes);
  // Some file systems give no size at all.
  if (!unknown && space.capacity > 0 && static_cast<double>(space.available) < needed) {
    throw Diagnostic(span, "the disk of `{}` has {} free, and the run needs room for {} of {}", dir,
                     format_bytes(static_cast<double>(space.available)),
                     counted(count, "checkpoint"), format_bytes(size.bytes))
        .help(count > 2 ? "free some space, name another `checkpoint.dir`, or keep fewer with "
                          "`checkpoint.retain`"
                        : "free some space, or name another `checkpoint.dir`");
  }
  if (quota_allows(folder, size.bytes)) return;
  throw Diagnostic(span, "your quota on the disk of `{}` has no room for a checkpoint of {}", dir,
                   format_bytes(size.bytes))
      .help("free some space, or name another `checkpoint.dir`");
}

}  // namespace ppl
