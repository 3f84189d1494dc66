#include "interp/tools/driver/prompt.h"

#include <algorithm>

#include "interp/language/eval/model_tokenizer.h"
#include "interp/language/eval/naming.h"
#include "interp/tools/driver/blaming.h"
#include "interp/tools/driver/tokenizers.h"
#include "interp/tools/report/pretrained_positions.h"
#include "runtime/data/chat_template.h"
#include "support/text.h"

namespace ppl {
namespace {

TrainedTokenizer trained_tokenizer(const Resumption& newest) {
  return TrainedTokenizer(newest.checkpoint ? newest.checkpoint->manifest().settings
                                            : TrainedTokenizer::Entries());
}

// That of the data, if the data is text, and otherwise that of the model's folder.
Tokenizer open_tokenizer(const Settings& settings, const Resumption& newest) {
  const Span& span = settings.span_of("model");
  return blaming(span, [&] {
    return Tokenizer(reads_text(settings) ? trained_tokenizer(newest).find_in(settings)
                     : tokenizer_files(settings)
                         ? tokenizer_files(settings)
                         : tokenizer_of_model(*settings.model.as<Instance>(), span));
  });
}

}  // namespace

TokenizedPrompt::TokenizedPrompt(const Settings& settings, const Resumption& newest,
                                 const std::string& text, bool is_chat)
    : tokenizer(open_tokenizer(settings, newest)), stops(tokenizer.stop_tokens()) {
  if (const auto flaw = text::find_flaw(text))
    throw Diagnostic({}, "the prompt is {}", flaw->cause);
  const TrainedTokenizer trained = trained_tokenizer(newest);
  stops.insert(trained.stops.begin(), trained.stops.end());
  std::vector<MaskedId> ids;
  blaming(settings.span_of("model"), [&] {
    if (!is_chat) return tokenizer.encode(MaskedText(text), ids);
    RenderedChat chat = ChatRenderer(tokenizer).render_prompt(text, trained.plain_chatml);
    tokenizer.encode(chat.text, ids);
    stops.merge(chat.stops);
    if (tokenizer.is_bytes()) stop_text = chatml_tokens[1];
  });
  for (const MaskedId& token : ids) tokens.push_back(token.id);
  // As in the data, a chat's template spells its own start.
  const std::vector<int32_t>& opening = tokenizer.opening();
  if (!is_chat && std::ranges::mismatch(opening, tokens).in1 != opening.end())
    tokens.insert(tokens.begin(), opening.begin(), opening.end());
  // A document starts where another has ended.
  if (tokens.empty() && !tokenizer.closing().empty()) tokens = {tokenizer.closing().back()};
  if (tokens.empty())
    throw Diagnostic({}, "the prompt is empty, and `bytes` has no token to start from");
}

std::optional<int64_t> longest_sample(const Settings& settings) {
  std::optional<int64_t> longest = pretrained_positions(settings, true);
  if (longest) longest = std::max(*longest, settings.seq_len.value_or(0));
  const Span& span = settings.span_of("model");
  for (const Naming::NamedModule& module : Naming(*settings.model.as<Instance>(), span).modules) {
    const Object* own = module.instance->members.find("max_positions");
    if (!own) continue;
    const int64_t positions = Argument{*own, &span, "max_positions"}.integer(1);
    longest = std::min(positions, longest.value_or(positions));
  }
  return longest;
}

}  // namespace ppl
