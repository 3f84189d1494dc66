#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "interp/tools/cli/api_client.h"
#include "interp/tools/cli/stop_signals.h"
#include "support/files/json.h"

namespace ppl {
namespace {

struct GenerateOptions : TeamOptions {
  api::Prompt prompt;
  std::optional<int> tokens;
  int seed = 0;
  bool json = false;
};

int generate(const GenerateOptions& options, api::Team& team) {
  api::Prompt prompt = options.prompt;
  prompt.tokens = options.tokens;
  prompt.seed = options.seed;
  api::Generation generation(program_of(options), prompt, team);
  const bool speaks = team.rank() == 0;
  if (speaks) std::ranges::for_each(generation.warnings(), say);

  std::vector<int32_t> tokens;
  std::string text;
  while (const std::optional<api::Token> token = generation.next()) {
    if (told_to_stop) exit_at_once();
    tokens.push_back(token->id);
    text += token->text;
    if (speaks && !options.json) print_data(token->text);
  }
  if (!speaks) return 0;
  print_data(options.json ? fmt::format("{{\"tokens\": [{}], \"text\": {}}}\n",
                                        fmt::join(tokens, ", "), json_string(text))
                          : "\n");
  if (text.empty() && !options.json) {
    Diagnostic silent({}, "the model ended the text without adding to it");
    if (!prompt.chat) silent = std::move(silent).help("`--chat` asks a chat model for an answer");
    report(std::move(silent).as_warning());
  }
  return 0;
}

}  // namespace

Command generate_command() {
  constexpr int most = std::numeric_limits<int>::max();
  const auto options = std::make_shared<GenerateOptions>();
  return {"generate",
          "Continues a text with the newest checkpoint",
          {options->file_flag(),
           {.name = "--prompt",
            .into = &options->prompt.text,
            .help = "The text to continue",
            .value_name = "TEXT",
            .required = true},
           {"--chat", &options->prompt.chat, "Answers the prompt, through the chat template"},
           {.name = "--tokens",
            .into = &options->tokens,
            .help = "The most tokens to add (default: 256)",
            .value_name = "N",
            .range = {{1, most}}},
           {"--temperature", &options->prompt.temperature,
            "Above 0, tokens are drawn (default: 0, which takes the likeliest)", "T"},
           {"--top-p", &options->prompt.top_p,
            "Draws among the likeliest tokens that add up to this (default: 1)", "P"},
           {.name = "--seed",
            .into = &options->seed,
            .help = "Seeds the random sampling (default: 0)",
            .value_name = "S",
            .range = {{0, most}}},
           {"--json", &options->json, "Prints the new tokens and their text"},
           options->set_flag(),
           options->threads_flag(),
           options->device_flag(),
           options->timeout_flag(),
           options->rendezvous_flag()},
          [options] {
            return in_team(*options, [&](api::Team& team) { return generate(*options, team); });
          }};
}

}  // namespace ppl
