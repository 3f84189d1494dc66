#pragma once

#include "runtime/data/token_array.h"

namespace ppl {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

// Both read only the header of an array of integers, and throw RunError for anything else.
IntegerArray open_npy(InputFile file);
IntegerArray open_npz_member(const std::filesystem::path& path, const std::string& name);

}  // namespace ppl
