#pragma once

// ppl as a library: load a program, read its plan, train it step by step, and sample or export it.
// Needs C++17.
//
// Every failure is an Error. The library never ends the process, prints nothing, and handles no
// signal. It works on threads of its own, so any thread may call it, one at a time for each object.
//
// Later versions only add to this header, and add a struct's new fields at its end.

#include <atomic>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace ppl::api {

// An error or a warning.
struct Message {
  std::string headline;  // It stands alone: "the program has no model".
  std::string file;      // Empty if the message is about no place.
  int line = 0;          // Both count from 1.
  int column = 0;
  std::string text;     // All of it, with the source lines, as the command prints it.
  std::string colored;  // The same, for a terminal.
};

class Error : public std::exception {
 public:
  enum class Kind {
    // A mistake in the program or the call, or a failure of a file or the machine.
    failure,
    // Another process of the team has the failure, and this one need say nothing.
    elsewhere,
    // Ranks stood still, or failed while others waited for them. Their threads can't be called
    // back, so the run keeps its memory, and all later calls on it and its team throw this again.
    abandoned,
  };

  Error(Kind kind, Message message);
  // A move copies too, so no error is ever without its message.
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;

  Kind kind() const noexcept { return kind_; }
  const Message& message() const noexcept { return *message_; }
  const char* what() const noexcept override;  // message().text

 private:
  Kind kind_;
  std::shared_ptr<const Message> message_;
};

enum class Device { automatic, cpu, cuda };

// Where a program is planned and run.
struct Options {
  Device device = Device::automatic;  // The GPUs, if there are any.
  std::optional<int> threads;         // For each rank on a CPU. By default they share the cores.
  double timeout_seconds = 600;       // A run that stands still for so long is abandoned.
  // Once this is true, in any process, a run saves its step and is done(). A signal handler may
  // set it. It must outlive the run and its team.
  const std::atomic<bool>* stop = nullptr;
  // On a CPU, a stop then drops the step that it meets, so that the save comes at once.
  bool stop_at_once = false;
  // While this is true, reading, planning or tuning a program fails with "interrupted". It must
  // outlive what is made with these options.
  const std::atomic<bool>* interrupt = nullptr;
};

// One training step, as the compiler laid it out.
struct Plan {
  struct Memory {  // Bytes on one device. `peak` is the sum of the next five.
    int64_t peak = 0;
    int64_t weights = 0;
    int64_t gradients = 0;
    int64_t optimizer = 0;
    int64_t activations = 0;
    int64_t workspace = 0;
    int64_t host = 0;  // What the rank offloads.
  };
  struct Rank {
    std::vector<std::string> jobs;  // "0F0", "0F1"...
    Memory memory;
  };
  struct Stage {
    int rank = 0;
    std::vector<int> layers;  // If a stage ends inside a layer, the next lists that layer too.
  };

  int64_t parameters = 0;
  int64_t vocabulary = 0;
  int64_t global_batch = 0;
  int64_t seq_len = 0;
  int64_t microbatches = 0;  // Of each replica.
  int dp = 1;
  int tp = 1;
  int pp = 1;
  double step_seconds = 0;  // An estimate,
  double step_error = 0;    // and the share by which it is likely to be off.
  double bubble = 0;
  bool fits = false;
  std::vector<Stage> stages;
  std::vector<Rank> ranks;  // One for each place in the pipeline.
  std::vector<Message> warnings;
  std::string summary;  // A few lines, for people.
  std::string json;     // What `ppl plan --json` prints, which is more than these fields.
  std::string csv;      // What `ppl plan --csv` prints: the jobs, in PyTorch's schedule format.
  int cp = 1;
  int ep = 1;
  int64_t active_parameters = 0;  // That one token uses.
  double worst_step_seconds = 0;  // However the tokens choose their experts.
};

// A program's text, and values to set in it. It is read and compiled by plan(), check() and Run,
// each time anew, so those are the calls that find its mistakes.
class Program {
 public:
  // A relative path starts at the working directory of this call. Errors show it as it is given.
  static Program from_file(std::filesystem::path path);
  // Errors call it `name`, and its relative paths start at that name's folder.
  static Program from_text(std::string text, std::filesystem::path name = "program");

  // Gives a value to a setting such as "train.steps", or to a top-level `let`. Text is a string,
  // whatever characters it has, and is never read as code.
  Program& set(std::string_view name, std::string_view text);
  // A boolean, an integer, a float or a path.
  template <typename Value,
            typename = std::enable_if_t<std::is_arithmetic_v<Value> ||
                                        std::is_same_v<Value, std::filesystem::path>>>
  Program& set(std::string_view name, const Value& value) {
    if constexpr (std::is_same_v<Value, bool>) {
      return set_expression(name, value ? "true" : "false");
    } else if constexpr (std::is_integral_v<Value>) {
      return set_expression(name, std::to_string(value));
    } else if constexpr (std::is_floating_point_v<Value>) {
      return set_real(name, static_cast<double>(value));
    } else {
      return set(name, value.string());
    }
  }
  Program& set(std::string_view name, char value) = delete;  // It could mean text or a number.

  // The same with code, as `--set` takes it: "zb_h1", "80GiB" or "adamw(lr = 1e-3)".
  Program& set_expression(std::string_view name, std::string_view expression);

  // Adds text to the program's end, such as the blocks that tune() finds.
  Program& append(std::string_view blocks);

  // Replaces `data.source`, if there is one, by the batches that Run::step() will be given.
  Program& take_batches_from_host();

  // Opens no data or weights. A plan that doesn't fit is returned too.
  Plan plan(const Options& options = {}) const;

  // Also requires that the plan fits, and that the weight files suit the model.
  Plan check(const Options& options = {}) const;
  // Also reads the checkpoint to resume from, opens the data, and tokenizes what no cache holds.
  Plan check_data(const Options& options = {}) const;

 private:
  friend class Loaded;

  Program() = default;
  Program& set_real(std::string_view name, double value);

  std::filesystem::path path_;
  std::filesystem::path start_;  // Of that path, if it is relative.
  std::optional<std::string> text_;
  std::vector<std::string> overrides_;
  bool host_batches_ = false;
  std::string appended_;
};

// What a flag of `ppl plan` prints, without `--json` and with it.
struct View {
  std::string text;
  std::string json;
};

// A compiled plan, which is kept so that it can be asked why.
class Inspection {
 public:
  explicit Inspection(const Program& program, const Options& options = {});
  Inspection(Inspection&& other) noexcept;
  Inspection& operator=(Inspection&& other) noexcept;
  ~Inspection();

  const Plan& plan() const;

  // A view and its arguments have the language's names: view("memory", {{"rank", "3"}}).
  View view(std::string_view name, const std::map<std::string, std::string>& arguments = {},
            int width = 100);
  // With the plan that also has these blocks, or with that of the file that they name.
  View compare(std::string_view other, int width = 100);

  std::string svg();   // The timeline, as a picture,
  std::string html();  // and as a page.

 private:
  class State;
  std::unique_ptr<State> state_;
};

// A way to run a program, and what its plan says.
struct Tuning {
  std::string summary;  // "dp 4, tp 2..."
  std::string blocks;   // For Program::append().
  double step_seconds = 0;
  int64_t peak_bytes = 0;
  double mfu = 0;
  bool fits = false;
};

// As `ppl tune`: the best plan for that many ranks, and then its alternatives. What the program was
// given by set() stays. If no plan fits, it returns only the smallest.
std::vector<Tuning> tune(const Program& program, int ranks, const Options& options = {});

// The means over `data.validation`.
struct Validation {
  int64_t step = 0;  // Of the checkpoint whose weights it took, or 0 for the starting weights.
  std::map<std::string, double, std::less<>> values;  // "val_loss", and "val_NAME" for each metric.
  std::vector<Message> warnings;
  std::string json;  // What `ppl eval` prints.
};

// The processes that mpirun, srun or torchrun started, each of which is one rank; with no launcher,
// just this one. They all make the same calls in the same order. A process makes one team at most,
// and a team has one run at a time.
class Team {
 public:
  // Meets the others: through MPI, or in a folder that they all see.
  explicit Team(const Options& options = {},
                const std::optional<std::filesystem::path>& rendezvous = {});
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  // Waits for the others, unless an exception is on its way. A launcher ends all processes when
  // one exits with an error, so report an Error while the team lives.
  ~Team();

  int rank() const;
  int size() const;
  bool launched() const;

 private:
  friend class Run;
  friend class Generation;
  friend Validation evaluate(const Program& program, Team& team);
  class State;
  std::shared_ptr<State> state_;
};

// Files that a run writes, as the flags of `ppl run` with these names do. In a team, rank 0 does.
struct Outputs {
  std::optional<std::filesystem::path> log;
  std::optional<std::filesystem::path> tensorboard;
  std::optional<std::filesystem::path> trace;
  std::optional<int64_t> trace_steps;
};

// A whole step's samples, row after row. In a team, every process gives the same.
struct Batch {
  static constexpr int32_t ignored = -100;  // A target that doesn't count in the loss.

  // [global_batch, seq_len + 1], in which each token is the target of the one before it.
  // Or, with `targets`, both are [global_batch, seq_len].
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;
  // Only under `data.documents = isolated`: [global_batch, seq_len]. A new document starts
  // wherever the number changes. If empty, each row is one document.
  std::vector<int32_t> documents;
};

// A line of the log.
struct Step {
  int64_t step = 0;  // From 1.
  double loss = 0;   // This and the norm are taken before the clipping and the update.
  double grad_norm = 0;
  double lr = 0;
  double seconds = 0;
  double tokens_per_s = 0;
  std::optional<double> val_loss;
  bool skipped = false;  // By `train.skip`. It then has only its number, and no line in the log.
  bool dropped = false;  // By `stop_at_once`. The same holds, and it is not counted as taken.
  // What `add_loss` and `metric` log, by name. A step that evaluates also has each as "val_NAME".
  std::map<std::string, double, std::less<>> metrics;
};

struct Weight {
  std::vector<int64_t> shape;
  std::vector<float>
      values;  // In row-major order. Under bf16, a trained one's fp32 master weights.
};

// A program in training. Making one takes all its memory, and resumes from `checkpoint.dir`.
class Run {
 public:
  // The ranks are threads of this process, even if a launcher started it.
  explicit Run(const Program& program, const Options& options = {}, const Outputs& outputs = {});
  // With the team's options. It can be used for as long as the team lives.
  Run(const Program& program, Team& team, const Outputs& outputs = {});
  // A run that was moved from can only be assigned to or destroyed.
  Run(Run&& other) noexcept;
  Run& operator=(Run&& other) noexcept;
  ~Run();

  const Plan& plan() const;

  // After a resume: the checkpoint that was read, the settings that changed, and any damaged
  // checkpoints that were skipped.
  const std::vector<std::string>& notes() const;
  const std::vector<Message>& warnings() const;

  bool saves() const;  // Whether `checkpoint.dir` is set.

  int64_t steps() const;        // Of the whole run.
  int64_t steps_taken() const;  // With those before a resume.
  bool done() const;            // It has taken them all, or was stopped.
  bool stopped() const;         // It is done, but a run that resumes would have more to do.

  // Takes the next step. The one after which the run is done() also saves. After a step has
  // failed, the weights can still be read, but step() and save() throw its error again.
  Step step();
  // For a program that takes its batches from the host. A batch that is refused changes nothing.
  Step step(Batch batch);

  // Waits until `checkpoint.dir` holds the last step that was taken, and returns that checkpoint.
  // There is none before the first step.
  std::optional<std::filesystem::path> save();

  // Such as "model.layers.0.mlp.up_proj.weight". A tied weight is there once.
  const std::vector<std::string>& weight_paths() const;
  // Whole, however the mesh splits it. Refused in a team of several, where no process has it all.
  Weight weight(std::string_view path);

 private:
  class State;
  std::unique_ptr<State> state_;
};

// These and Generation take the weights of the newest checkpoint, or else the starting ones. They
// write no file, so a run may go on meanwhile.
Validation evaluate(const Program& program, const Options& options = {});
Validation evaluate(const Program& program, Team& team);

struct Prompt {
  std::string text;
  bool chat = false;              // If so, the text is a user's message, for the chat template.
  std::optional<int64_t> tokens;  // The most to add. By default 256, or as many as the model takes.
  double temperature = 0;         // At 0, each token is the likeliest.
  double top_p = 1;  // Draws among the likeliest tokens that have this probability in all.
  uint64_t seed = 0;
};

struct Token {
  int32_t id = 0;
  // What it adds to the text: nothing for a token that ends the text, and otherwise whole UTF-8
  // characters, so the start of one may wait for the next token.
  std::string text;
};

// A model that continues a prompt.
class Generation {
 public:
  Generation(const Program& program, const Prompt& prompt, const Options& options = {});
  // All the processes get the same tokens.
  Generation(const Program& program, const Prompt& prompt, Team& team);
  Generation(Generation&& other) noexcept;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  const std::vector<Message>& warnings() const;

  // There is none once the text has ended.
  std::optional<Token> next();

 private:
  class State;
  std::unique_ptr<State> state_;
};

// The options of `ppl export`.
struct Export {
  std::filesystem::path folder;
  std::optional<std::filesystem::path> checkpoint;  // In place of the newest.
  bool bf16 = false;
  int64_t shard_bytes = 5'000'000'000;
  std::optional<std::filesystem::path> tokenizer;  // In place of the data's.
  bool adapter = false;
  bool same_model = false;
};

struct Exported {
  std::filesystem::path checkpoint;
  int64_t step = 0;
  std::vector<std::string> files;
  std::vector<Message> warnings;
};

// Writes the program's newest checkpoint as a Hugging Face folder.
Exported export_model(const Program& program, const Export& request);

// Remarks that belong to no call, such as a GPU kernel's slower path, go to this function as whole
// lines. Any thread may call it, but one at a time, and it must not throw. There is one for the
// process. An empty one, which is the default, drops them.
void set_notice_handler(std::function<void(std::string_view text)> handler);

}  // namespace ppl::api
