#pragma once

// The guard that every file passes which a user names for output. Formatting and snapshots need
// none, since they rewrite a file only after reading it as what it should be.

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace ppl {

enum class OutputKind : uint8_t { log, trace, picture, page, report, program };

// Throws a Diagnostic if the path leads to a file that holds anything but an output of this kind.
// It goes by the file itself, and so also spares what the program at hand doesn't read.
void guard_output(const std::filesystem::path& path, OutputKind kind);

// Guards the file, and replaces it whole or not at all.
void write_output(const std::filesystem::path& path, OutputKind kind, std::string_view text);

}  // namespace ppl
