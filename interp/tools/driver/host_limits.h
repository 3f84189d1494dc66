#pragma once

// What a run asks of the host that it runs on. `cluster.memory` may promise more than there is.

#include <cstdint>

namespace ppl {

class Processes;
struct Machine;
struct Prepared;
struct Settings;

// Throws a Diagnostic if a launcher started another number.
void require_process_for_each_rank(const Settings& settings, const Processes& processes);

// Throws a Diagnostic if this process can't hold its ranks. Returns the host's bytes to spare.
int64_t require_machine(const Prepared& prepared, const Processes& processes);

// Of those, the bytes that a save may hold while the disk lags.
int64_t backlog_bytes(int64_t spare, const Machine& machine);

}  // namespace ppl
