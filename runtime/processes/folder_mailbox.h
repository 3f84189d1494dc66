#pragma once

#include <filesystem>
#include <memory>

#include "runtime/execute/watchdog.h"
#include "runtime/links/mailbox.h"
#include "runtime/processes/launcher.h"

namespace ppl {

// Meets the other processes in a folder that they all see, and makes it if it is absent. Files
// that an earlier run left there are never taken for this run's.
std::unique_ptr<Mailbox> meet_in_folder(const std::filesystem::path& folder,
                                        const Launcher& launcher, Watchdog& watchdog);

// A temporary folder on this node that only this user can write to.
std::filesystem::path private_folder();

}  // namespace ppl
