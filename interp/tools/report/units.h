#pragma once

// Quantities for people, to three figures.

#include <cstdint>
#include <string>
#include <string_view>

namespace ppl {

std::string format_bytes(double bytes);  // "1.50 GiB"
inline std::string format_bytes(int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }
std::string format_seconds(double seconds);  // "210 ms"
std::string format_count(double count);      // "6.43M"
std::string format_share(double share);      // "4.6%"

// With a sign: "+1.50 GiB", "-210 ms"
std::string format_change(int64_t bytes);
std::string format_change(double seconds);

// "1 rank", "2 ranks"
std::string counted(int64_t count, std::string_view noun);

}  // namespace ppl
