#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string_view>

#include "interp/language/eval/object.h"

namespace ppl {

// Writes a run's log as TensorBoard's scalars. Every failure is a Diagnostic.
class TensorBoard {
 public:
  // Starts a new event file in the folder. TensorBoard then forgets what older files there say of
  // `first_step` and later steps, so a resumed run draws one curve. Any other run first moves those
  // files to a folder of their own, which TensorBoard shows as another run.
  TensorBoard(const std::filesystem::path& folder, int64_t first_step, bool resumes);

  // That folder, if there were such files.
  const std::optional<std::filesystem::path>& earlier() const { return earlier_; }

  // Each number in a line of the log, under its field's name.
  void write(const Record& line);

 private:
  void write_event(int64_t step, std::string_view content);

  std::filesystem::path path_;
  std::optional<std::filesystem::path> earlier_;
  std::ofstream file_;
};

}  // namespace ppl
