#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace ppl {

// A link counts only if it leads somewhere.
bool is_there(const std::filesystem::path& path);

// Any link counts.
bool name_is_taken(const std::filesystem::path& path);

// NFS remembers that a name was absent until its folder is opened again.
std::error_code reopen_folder(const std::filesystem::path& folder);

// Absolute, and through no link. The part that doesn't exist stays as it is.
std::filesystem::path resolved(const std::filesystem::path& path);

// Whether writing the first would overwrite the second. Neither need exist yet.
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b);

// Whether it is there, and can only be added to: a pipe, a device, or a descriptor of this process
// such as /dev/stdout, even if that leads to a regular file.
bool is_stream(const std::filesystem::path& path);

// The first of PATH.1, PATH.2, ... that is not taken.
std::filesystem::path first_free_name(const std::filesystem::path& path);

// With the home folder in place of a leading `~/`.
std::string expand_home(std::string_view path);

}  // namespace ppl
