#pragma once

// Any bytes, as text that no viewer takes for markup. Control characters are spelled out, and bytes
// that are not UTF-8 become U+FFFD.

#include <string>
#include <string_view>

namespace ppl {

// For an element or a quoted attribute, in XML or HTML.
std::string xml_text(std::string_view text);

// With its quotes. It may stand inside an HTML script element.
std::string json_text(std::string_view text);

}  // namespace ppl
