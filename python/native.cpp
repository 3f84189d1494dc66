// The module ppl._native: ppl.h, with plain values in and out. The package around it gives those
// their types, and keeps two threads from using one object at once.

#include <ppl/ppl.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <unistd.h>

#include <mutex>
#include <utility>

namespace {

namespace py = pybind11;
using namespace ppl::api;
using namespace py::literals;
using Path = std::filesystem::path;
using Flag = std::atomic<bool>;

template <typename Task>
auto released(Task task) {
  const py::gil_scoped_release others_may_run;
  return task();
}

// Options, with the flag that they point to.
struct Setup {
  Options options;
  std::shared_ptr<Flag> interrupt = std::make_shared<Flag>(false);
};

// A forked child has none of an object's threads, so it may neither use nor destroy the object.
template <typename T>
class Held {
 public:
  template <typename... Arguments>
  explicit Held(const Setup& setup, Arguments&&... arguments)
      : interrupt_(setup.interrupt),
        object_(released([&] { return std::make_unique<T>(arguments...); })) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    if (getpid() != process_) std::ignore = object_.release();
  }

  T& operator*() const {
    if (getpid() != process_) throw py::value_error("it belongs to the process that made it");
    if (!object_) throw py::value_error("it is closed");
    return *object_;
  }
  T* operator->() const { return &**this; }

  // A team waits for the other processes unless an exception is on its way, as Python's may be.
  void close(bool unwinding) {
    struct Unwinding {};
    if (getpid() != process_) return;
    try {
      released([&, object = std::move(object_)]() mutable {
        const std::unique_ptr<T> last = std::move(object);
        if (unwinding) throw Unwinding();
      });
    } catch (const Unwinding&) {  // NOLINT(bugprone-empty-catch)
    }
  }

 private:
  pid_t process_ = getpid();
  std::shared_ptr<Flag> interrupt_;
  std::unique_ptr<T> object_;
};

template <typename T, typename Convert>
py::list list_of(const std::vector<T>& items, Convert convert) {
  py::list list;
  for (const T& item : items) list.append(convert(item));
  return list;
}

py::dict message_fields(const Message& m) {
  return py::dict("headline"_a = py::bytes(m.headline), "file"_a = py::bytes(m.file),
                  "line"_a = m.line, "column"_a = m.column, "text"_a = m.text);
}

py::dict plan_fields(const Plan& p) {
  return py::dict("json"_a = p.json, "summary"_a = p.summary, "csv"_a = p.csv,
                  "vocabulary"_a = p.vocabulary, "global_batch"_a = p.global_batch,
                  "seq_len"_a = p.seq_len, "step_error"_a = p.step_error, "ep"_a = p.ep,
                  "warnings"_a = list_of(p.warnings, message_fields));
}

py::dict step_fields(const Step& s) {
  return py::dict("step"_a = s.step, "loss"_a = s.loss, "grad_norm"_a = s.grad_norm, "lr"_a = s.lr,
                  "seconds"_a = s.seconds, "tokens_per_s"_a = s.tokens_per_s,
                  "val_loss"_a = s.val_loss, "skipped"_a = s.skipped, "metrics"_a = s.metrics);
}

py::dict tuning_fields(const Tuning& t) {
  return py::dict("summary"_a = t.summary, "blocks"_a = t.blocks, "step_seconds"_a = t.step_seconds,
                  "peak_bytes"_a = t.peak_bytes, "mfu"_a = t.mfu, "fits"_a = t.fits);
}

py::tuple view_fields(const View& view) { return py::make_tuple(view.text, view.json); }

std::vector<int32_t> integers(const std::optional<py::buffer>& buffer) {
  if (!buffer) return {};
  const py::buffer_info info = buffer->request();
  if (info.ndim != 1 || info.strides[0] != sizeof(int32_t) || info.format != "i")
    throw py::type_error("expected contiguous int32s");
  const auto* first = static_cast<const int32_t*>(info.ptr);
  return {first, first + info.size};
}

// ppl's threads give these without the GIL, so they wait to be fetched.
struct Notices {
  std::mutex mutex;
  std::vector<std::string> lines;
};

void bind_messages(py::module_& m) {
  static auto* const notices = new Notices;  // An abandoned run's threads outlive the statics.
  set_notice_handler([](std::string_view text) {
    const std::scoped_lock lock(notices->mutex);
    notices->lines.emplace_back(text);
  });
  m.def("take_notices", [] {
    const std::scoped_lock lock(notices->mutex);
    return std::exchange(notices->lines, {});
  });

  // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature.
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const char* kind = error.kind() == Error::Kind::failure     ? "failure"
                         : error.kind() == Error::Kind::elsewhere ? "elsewhere"
                                                                  : "abandoned";
      const py::module_ messages = py::module_::import("ppl._messages");
      const py::object own = messages.attr("error_of")(kind, message_fields(error.message()));
      PyErr_SetObject(py::type::handle_of(own).ptr(), own.ptr());
    }
  });
}

void bind_programs(py::module_& m) {
  py::class_<Setup>(m, "Setup")
      .def(py::init([](const std::string& device, std::optional<int> threads, double timeout) {
        const std::map<std::string, Device> devices{
            {"auto", Device::automatic}, {"cpu", Device::cpu}, {"cuda", Device::cuda}};
        if (!devices.contains(device)) throw py::value_error("`device` takes auto, cpu or cuda");
        Setup setup{{devices.at(device), threads, timeout}};
        setup.options.interrupt = setup.interrupt.get();
        return setup;
      }))
      .def("interrupt", [](const Setup& setup, bool wanted) { *setup.interrupt = wanted; });

  const auto planning = [](Plan (Program::*method)(const Options&) const) {
    return [method](const Program& program, const Setup& setup) {
      return plan_fields(released([&] { return (program.*method)(setup.options); }));
    };
  };
  py::class_<Program>(m, "Program")
      .def_static("from_file", &Program::from_file)
      .def_static("from_text", &Program::from_text)
      .def("copy", [](const Program& p) { return p; })
      .def("set_text",
           [](Program& p, std::string_view name, std::string_view x) { p.set(name, x); })
      .def("set_float", [](Program& p, std::string_view name, double x) { p.set(name, x); })
      .def("set_expression",
           [](Program& p, std::string_view name, std::string_view x) { p.set_expression(name, x); })
      .def("append", [](Program& p, std::string_view blocks) { p.append(blocks); })
      .def("take_batches_from_host", [](Program& p) { p.take_batches_from_host(); })
      .def("plan", planning(&Program::plan))
      .def("check", planning(&Program::check))
      .def("check_data", planning(&Program::check_data));

  using Asked = Held<Inspection>;
  using Words = std::map<std::string, std::string>;
  py::class_<Asked>(m, "Inspection")
      .def(py::init([](const Program& program, const Setup& setup) {
        return std::make_unique<Asked>(setup, program, setup.options);
      }))
      .def("plan", [](const Asked& own) { return plan_fields(own->plan()); })
      .def("view",
           [](const Asked& own, const std::string& name, const Words& words, int width) {
             return view_fields(released([&] { return own->view(name, words, width); }));
           })
      .def("compare",
           [](const Asked& own, const std::string& other, int width) {
             return view_fields(released([&] { return own->compare(other, width); }));
           })
      .def("svg", [](const Asked& own) { return released([&] { return own->svg(); }); })
      .def("html", [](const Asked& own) { return released([&] { return own->html(); }); });

  m.def("tune", [](const Program& program, int ranks, const Setup& setup) {
    return list_of(released([&] { return tune(program, ranks, setup.options); }), tuning_fields);
  });
}

using HeldTeam = Held<Team>;

void bind_runs(py::module_& m) {
  py::class_<HeldTeam>(m, "Team")
      .def(py::init([](const Setup& setup, const std::optional<Path>& rendezvous) {
        return std::make_unique<HeldTeam>(setup, setup.options, rendezvous);
      }))
      .def("place",
           [](const HeldTeam& t) { return std::tuple(t->rank(), t->size(), t->launched()); })
      .def("close", &HeldTeam::close);

  py::class_<Weight>(m, "Weight", py::buffer_protocol())
      .def_readonly("shape", &Weight::shape)
      .def_buffer([](Weight& w) { return py::buffer_info(w.values.data(), std::ssize(w.values)); });

  using HeldRun = Held<Run>;
  using Buffer = std::optional<py::buffer>;
  using File = std::optional<Path>;
  py::class_<HeldRun>(m, "Run")
      .def(py::init([](const Program& program, const Setup& setup, const HeldTeam* team,
                       const std::tuple<File, File, File, std::optional<int64_t>>& files) {
        const auto& [log, tensorboard, trace, trace_steps] = files;
        const Outputs outputs{log, tensorboard, trace, trace_steps};
        return team ? std::make_unique<HeldRun>(setup, program, **team, outputs)
                    : std::make_unique<HeldRun>(setup, program, setup.options, outputs);
      }))
      .def("facts",
           [](const HeldRun& r) {
             return py::dict("plan"_a = plan_fields(r->plan()), "notes"_a = r->notes(),
                             "warnings"_a = list_of(r->warnings(), message_fields),
                             "saves"_a = r->saves(), "steps"_a = r->steps(),
                             "weight_paths"_a = r->weight_paths());
           })
      .def("steps_taken", [](const HeldRun& r) { return r->steps_taken(); })
      .def("done", [](const HeldRun& r) { return r->done(); })
      .def("step",
           [](const HeldRun& r) { return step_fields(released([&] { return r->step(); })); })
      .def("step_on",
           [](const HeldRun& r, const Buffer& tokens, const Buffer& targets,
              const Buffer& documents) {
             Batch batch{integers(tokens), integers(targets), integers(documents)};
             return step_fields(released([&] { return r->step(std::move(batch)); }));
           })
      .def("save", [](const HeldRun& r) { return released([&] { return r->save(); }); })
      .def("weight",
           [](const HeldRun& r, const std::string& path) {
             return released([&] { return r->weight(path); });
           })
      .def("close", &HeldRun::close);
}

void bind_trained_models(py::module_& m) {
  m.def("evaluate", [](const Program& program, const Setup& setup, const HeldTeam* team) {
    const Validation found = released(
        [&] { return team ? evaluate(program, **team) : evaluate(program, setup.options); });
    return py::make_tuple(found.step, found.values, list_of(found.warnings, message_fields));
  });

  using Sampler = Held<Generation>;
  using PromptFields =
      std::tuple<std::string, bool, std::optional<int64_t>, double, double, uint64_t>;
  py::class_<Sampler>(m, "Generation")
      .def(py::init([](const Program& program, const Setup& setup, const HeldTeam* team,
                       const PromptFields& fields) {
        const auto& [text, chat, tokens, temperature, top_p, seed] = fields;
        const Prompt prompt{text, chat, tokens, temperature, top_p, seed};
        return team ? std::make_unique<Sampler>(setup, program, prompt, **team)
                    : std::make_unique<Sampler>(setup, program, prompt, setup.options);
      }))
      .def("warnings", [](const Sampler& own) { return list_of(own->warnings(), message_fields); })
      .def("next", [](const Sampler& own) {
        const std::optional<Token> token = released([&] { return own->next(); });
        return token ? std::optional(std::pair(token->id, token->text)) : std::nullopt;
      });

  using ExportFields =
      std::tuple<Path, std::optional<Path>, bool, int64_t, std::optional<Path>, bool, bool>;
  m.def("export_model", [](const Program& program, const ExportFields& fields) {
    const auto& [folder, checkpoint, bf16, shard_bytes, tokenizer, adapter, same_model] = fields;
    const Export request{folder, checkpoint, bf16, shard_bytes, tokenizer, adapter, same_model};
    const Exported done = released([&] { return export_model(program, request); });
    return py::make_tuple(done.checkpoint, done.step, done.files,
                          list_of(done.warnings, message_fields));
  });
}

}  // namespace

PYBIND11_MODULE(_native, m) {
  bind_messages(m);
  bind_programs(m);
  bind_runs(m);
  bind_trained_models(m);
}
