#pragma once

#include <map>
#include <string>

namespace ppl {

// The text of this folder's .py files, by their names. The build writes them into the binary.
std::map<std::string, std::string> python_modules();

}  // namespace ppl
