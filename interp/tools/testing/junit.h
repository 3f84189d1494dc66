#pragma once

#include <span>
#include <string>

#include "interp/tools/testing/runner.h"

namespace ppl {

// A suite for each file, whose results must be neighbours. A failed test is a `failure`, and a file
// that couldn't be loaded an `error`.
std::string junit_xml(std::span<const TestResult> results);

}  // namespace ppl
