#pragma once

// Where the commands and the REPL write. No text that passes here can drive a terminal, whoever
// wrote it: control characters are spelled out, but for line feeds and tabs.

#include <filesystem>
#include <string>
#include <string_view>

#include "interp/tools/report/outputs.h"
#include "interp/tools/report/table.h"
#include "support/diagnostic.h"

namespace ppl {

// Whether the file descriptor is a terminal that takes escape codes.
bool is_terminal(int descriptor);

// To standard output, at once. These throw a Diagnostic if that fails.
void print(std::string_view text);
// Keeps the colors of Style::paint(), if the terminal's style has color.
void print_painted(std::string_view text);
// For a program, JSON or a picture: a file or a pipe gets its very bytes.
void print_data(std::string_view text);
// Takes back the terminal's last line, which has no end yet, and prints in its place.
void print_over(std::string_view text);

// To standard error, in color if that is a terminal that allows it.
void report(const Diagnostic& diagnostic);
void report_text(const std::string& plain, const std::string& colored);
void tell(std::string_view text);

// Of standard output. If that is no terminal, it has no color, and is as wide as COLUMNS says.
Style terminal_style();

// As write_output(), or to standard output if the path is "-".
void write_picture(const std::filesystem::path& path, OutputKind kind, std::string_view picture);

}  // namespace ppl
