#pragma once

#include <string_view>

// The files of page/, which the build writes into the binary.
namespace ppl::page_files {

extern const std::string_view
    html;  // With {{title}}, {{style}}, {{data}} and {{script}}, in order.
extern const std::string_view style;
extern const std::string_view script;

}  // namespace ppl::page_files
