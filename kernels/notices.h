#pragma once

// Remarks for the user that belong to no call. ppl may be a library, so only its host prints.

#include <atomic>
#include <string>

namespace ppl {

inline std::atomic<void (*)(const char* text)> notice_handler = nullptr;

// `text` is whole lines, each with a label such as "note: ".
inline void give_notice(const std::string& text) {
  if (const auto handler = notice_handler.load()) handler(text.c_str());
}

}  // namespace ppl
