#include "interp/tools/report/json.h"

#include <nlohmann/json.hpp>

#include "interp/language/eval/from_json.h"
#include "support/diagnostic.h"

namespace ppl {

std::string to_json(const Object& object) {
  if (const auto json = as_json(object)) return json->dump();
  throw InternalError("to_json: JSON can't hold {}", describe(object, 60));
}

}  // namespace ppl
