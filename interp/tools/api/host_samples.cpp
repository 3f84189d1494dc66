#include "interp/tools/api/host_samples.h"

#include <algorithm>

namespace ppl::api {
namespace {

void check_size(std::string_view field, const std::vector<int32_t>& values, int64_t rows,
                int64_t columns, std::string_view of_a_row) {
  if (std::ssize(values) == rows * columns) return;
  throw Diagnostic({}, "the batch has {} `{}`, and needs {}", values.size(), field, rows * columns)
      .note(fmt::format("that is `global_batch` = {} rows of {} = {}", rows, of_a_row, columns));
}

void check_ids(std::string_view field, const std::vector<int32_t>& ids, int64_t columns,
               int64_t vocabulary, bool may_ignore) {
  const auto wrong = std::ranges::find_if(ids, [&](int32_t id) {
    return (id < 0 || id >= vocabulary) && !(may_ignore && id == Batch::ignored);
  });
  if (wrong == ids.end()) return;
  const int64_t at = wrong - ids.begin();
  throw Diagnostic({},
                   "the batch's `{}` has {} in row {}, column {}, but the vocabulary is 0 to {}",
                   field, *wrong, at / columns, at % columns, vocabulary - 1)
      .note(fmt::format("only `targets` can leave a position out of the loss, with {}",
                        Batch::ignored));
}

}  // namespace

HostSamples::HostSamples(const Batch& batch, const Prepared& prepared)
    : batch_(batch),
      seq_len_(*prepared.settings.seq_len),
      masks_(std::ranges::count(batch.targets, Batch::ignored) > 0) {
  const int64_t rows = *prepared.settings.global_batch;
  const bool shifts = batch.targets.empty();
  const int64_t columns = seq_len_ + (shifts ? 1 : 0);
  check_size("tokens", batch.tokens, rows, columns, shifts ? "`seq_len` + 1" : "`seq_len`");
  check_ids("tokens", batch.tokens, columns, prepared.vocabulary, false);
  if (!shifts) {
    check_size("targets", batch.targets, rows, seq_len_, "`seq_len`");
    check_ids("targets", batch.targets, seq_len_, prepared.vocabulary, true);
  }
  if (batch.documents.empty()) return;
  if (!prepared.settings.isolated) {
    throw Diagnostic({}, "the batch has `documents`, but the program joins them")
        .help("set `data.documents` to `isolated`");
  }
  check_size("documents", batch.documents, rows, seq_len_, "`seq_len`");
}

void HostSamples::read(int64_t index, Sample& sample) const {
  const bool shifts = batch_.targets.empty();
  const int32_t* tokens = &batch_.tokens[index * (seq_len_ + (shifts ? 1 : 0))];
  const int32_t* targets = shifts ? tokens + 1 : &batch_.targets[index * seq_len_];
  const int32_t* labels = batch_.documents.empty() ? nullptr : &batch_.documents[index * seq_len_];
  int32_t document = 0;
  for (int64_t i = 0; i < seq_len_; ++i) {
    if (labels && i > 0 && labels[i] != labels[i - 1]) ++document;
    sample.tokens[i] = tokens[i];
    sample.targets[i] = std::max(targets[i], 0);
    sample.counts[i] = targets[i] != Batch::ignored;
    sample.documents[i] = document;
  }
}

}  // namespace ppl::api
