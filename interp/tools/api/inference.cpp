// Evaluating and generating, which read a model's weights and train nothing.

#include "interp/tools/api/compilation.h"
#include "interp/tools/api/team.h"
#include "interp/tools/driver/evaluation.h"
#include "interp/tools/driver/generator.h"
#include "interp/tools/report/json.h"

namespace ppl::api {

// A program that all the processes of a team have read, on that team's thread.
class TeamProgram {
 public:
  TeamProgram(const Program& program, ppl::Team* team, const Options& options) : team_(*team) {
    const Machine machine = machine_for(options, team_);
    team_.together("word that the program is read",
                   [&] { loaded_.emplace(program, options, machine, true); });
  }

  Validation evaluate() {
    const Evaluated evaluated =
        ppl::evaluate(loaded_->session, loaded_->session.script.program, team_);
    Validation validation{.step = evaluated.step,
                          .warnings = messages_of(evaluated.warnings),
                          .json = to_json(evaluated.line())};
    for (const auto& [name, value] : evaluated.means.fields)
      validation.values[name] = value.number();
    return validation;
  }

  // Returns the warnings.
  std::vector<Message> start(const Prompt& prompt) {
    generator_.emplace(loaded_->session, loaded_->session.script.program,
                       GenerationRequest{prompt.text,
                                         prompt.chat,
                                         prompt.tokens,
                                         {prompt.temperature, prompt.top_p, prompt.seed}},
                       team_);
    return messages_of(generator_->warnings());
  }

  std::optional<Token> next() {
    const std::optional<GeneratedToken> token = generator_->next();
    return token ? std::optional(Token{token->id, token->text}) : std::nullopt;
  }

 private:
  ppl::Team& team_;
  std::optional<Loaded> loaded_;
  std::optional<Generator> generator_;
};

namespace {

// `team` is a Team::State.
Supervised<TeamProgram> read_together(const Program& program, const auto& team) {
  return Supervised<TeamProgram>(team.team.supervisor(), program, team.team.get(), team.options);
}

}  // namespace

Validation evaluate(const Program& program, const Options& options) {
  const Supervised<ppl::Team> alone(start_supervisor(), checked(options).timeout_seconds);
  return Supervised<TeamProgram>(alone.supervisor(), program, alone.get(), options)
      .call(&TeamProgram::evaluate);
}

Validation evaluate(const Program& program, Team& team) {
  return read_together(program, *team.state_).call(&TeamProgram::evaluate);
}

class Generation::State {
 public:
  State(const Program& program, const Prompt& prompt, std::shared_ptr<Team::State> shared)
      : team(std::move(shared)),
        model(read_together(program, *team)),
        warnings(model.call([prompt](TeamProgram& own) { return own.start(prompt); })) {}

  std::shared_ptr<Team::State> team;
  Supervised<TeamProgram> model;
  std::vector<Message> warnings;
};

Generation::Generation(const Program& program, const Prompt& prompt, const Options& options)
    : state_(std::make_unique<State>(program, prompt, std::make_shared<Team::State>(options))) {}

Generation::Generation(const Program& program, const Prompt& prompt, Team& team)
    : state_(std::make_unique<State>(program, prompt, team.state_)) {}

Generation::Generation(Generation&& other) noexcept = default;
Generation& Generation::operator=(Generation&& other) noexcept = default;
Generation::~Generation() = default;

const std::vector<Message>& Generation::warnings() const { return state_->warnings; }

std::optional<Token> Generation::next() {
  if (state_->team->left)
    throw Error(Error::Kind::failure, message_of(Diagnostic({}, "the generation's team is gone")));
  return state_->model.call(&TeamProgram::next);
}

}  // namespace ppl::api
