#pragma once

#include <string>

#include "interp/language/eval/object.h"

namespace ppl {

// On one line, with numbers that read back exactly. The object holds only what JSON can.
std::string to_json(const Object& object);

}  // namespace ppl
