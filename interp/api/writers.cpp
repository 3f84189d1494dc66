#include "interp/api/writers.h"

#include <exception>

#include "interp/eval/naming.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/data/corpus.h"
#include "runtime/files/paths.h"
#include "runtime/files/replace_file.h"

namespace ppl::api {
namespace {

namespace fs = std::filesystem;

// The files that the run reads, each with what it is.
std::vector<std::pair<fs::path, const char*>> list_inputs(const Compilation& compilation) {
  std::vector<std::pair<fs::path, const char*>> inputs;
  const auto add = [&](const std::vector<fs::path>& files, const char* kind) {
    for (const fs::path& file : files) inputs.emplace_back(file, kind);
  };
  if (compilation.file) add({*compilation.file}, "program");
  for (const auto& entry : compilation.session.script.state().imports) {
    add({entry.first}, "program's import");
  }
  const Settings& settings = compilation.prepared.settings;
  for (const auto& source : {settings.source, settings.validation}) {
    if (!source) continue;
    for (const Ingredient& ingredient : source->ingredients)
      add(files_of(ingredient), "run's data");
  }
  const Naming naming(*settings.model.as<Instance>(), settings.span_of("model"));
  for (const Naming::NamedModule& module : naming.modules) {
    const std::optional<fs::path>& folder = module.instance->config_folder;
    if (!folder) continue;
    add({*folder / "config.json"}, "model's config");
    add(match_glob(*folder, "*.safetensors*"), "model's weights");
  }
  return inputs;
}

bool is_of_checkpoint(const fs::path& file) {
  std::error_code ignored;
  const fs::path path = fs::canonical(file, ignored);
  const std::string name = path.filename().string();
  return (name == manifest_name || is_part_name(name)) && looks_like_checkpoint(path.parent_path());
}

void spare_inputs(std::string_view name, const std::optional<fs::path>& output,
                  const Compilation& compilation) {
  if (!output || !is_there(*output)) return;
  const auto refusal = [&](const char* kind) {
    return Diagnostic({}, "the {} {} would overwrite the {}", name, output->string(), kind);
  };
  for (const auto& [input, kind] : list_inputs(compilation)) {
    if (same_file(*output, input)) throw refusal(kind);
  }
  if (is_of_checkpoint(*output)) throw refusal("file of a checkpoint");
}

void check_outputs(const Outputs& outputs) {
  if (outputs.trace && outputs.log && same_file(*outputs.trace, *outputs.log)) {
    throw Diagnostic({}, "the trace {} would overwrite the log", outputs.trace->string());
  }
  if (!outputs.trace_steps) return;
  if (!outputs.trace) throw Diagnostic({}, "the trace's steps are given, but not its file");
  if (*outputs.trace_steps < 1) {
    throw Diagnostic({}, "a trace needs at least 1 step, not {}", *outputs.trace_steps);
  }
}

}  // namespace

Writers::Writers(const Outputs& outputs, const Compilation& compilation, Training& training,
                 Processes& processes) {
  if (processes.rank() == 0) {
    spare_inputs("log", outputs.log, compilation);
    spare_inputs("trace", outputs.trace, compilation);
  }
  check_outputs(outputs);
  if (training.steps_taken() >= *training.steps()) return;  // The files are an earlier run's.
  if (outputs.trace) {
    trace_.emplace(*outputs.trace, outputs.trace_steps, compilation.name, compilation.prepared,
                   training.trainer(), processes);
  }
  if (processes.rank() != 0) return;
  if (outputs.tensorboard) board_.emplace(*outputs.tensorboard, training.steps_taken() + 1);
  if (!outputs.log) return;
  // Only a run that resumes from its own folder can take the log for its own.
  const bool starts_saving =
      compilation.prepared.settings.checkpoint.dir && training.steps_taken() == 0;
  if (starts_saving || training.branches()) {
    if (const std::optional<fs::path> copy = keep_copy(*outputs.log)) {
      note_ = fmt::format("the earlier log is kept as {}", copy->string());
    }
  }
  log_.emplace(*outputs.log, training.steps_taken());
}

// The other processes wait for this one's part in the trace, so no failure may leave that out.
void Writers::write(int64_t step, const Record& line) {
  std::exception_ptr failure;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  };
  if (log_) attempt([&] { log_->write(line); });
  if (board_) attempt([&] { board_->write(line); });
  if (trace_) attempt([&] { trace_->add_step(step); });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ppl::api
