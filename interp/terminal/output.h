#pragma once

// Where the commands and the REPL write.

#include <filesystem>
#include <string>
#include <string_view>

#include "interp/report/outputs.h"
#include "interp/report/table.h"
#include "interp/syntax/diagnostic.h"

namespace ppl {

// Whether the file descriptor is a terminal that takes escape codes.
bool is_terminal(int descriptor);

// To standard output, at once. Throws a Diagnostic if that fails.
void print(std::string_view text);

// To standard error, in color if that is a terminal that allows it.
void report(const Diagnostic& diagnostic);
void report_text(const std::string& plain, const std::string& colored);

// Of standard output. If that is no terminal, it has no color, and is as wide as COLUMNS says.
Style terminal_style();

// As write_output(), or to standard output if the path is "-".
void write_picture(const std::filesystem::path& path, OutputKind kind, std::string_view picture);

}  // namespace ppl
