#include "interp/language/eval/model_tokenizer.h"

#include <algorithm>

#include "interp/language/eval/naming.h"
#include "support/files/paths.h"

namespace ppl {

std::optional<TokenizerFiles> tokenizer_of_model(const Instance& model, const Span& span) {
  std::optional<TokenizerFiles> found;
  for (const Naming::NamedModule& module : Naming(model, span).modules) {
    const std::optional<std::filesystem::path>& folder = module.instance->config_folder;
    if (!folder || !has_tokenizer(*folder)) continue;
    if (found && resolved(found->path) != resolved(*folder)) {
      throw Diagnostic(span, "the model has two tokenizers, in `{}` and in `{}`",
                       found->path.string(), folder->string())
          .help("give each source of text one, as in `tokenizer = tokenizer(DIR)`");
    }
    found = {*folder};
  }
  return found;
}

std::shared_ptr<const DataSource> with_model_tokenizer(std::shared_ptr<const DataSource> source,
                                                       const Instance& model, const Span& span) {
  const auto lacks_one = [](const Ingredient& one) {
    return one.text() && !one.text()->names_tokenizer;
  };
  if (!source || std::ranges::none_of(source->ingredients, lacks_one)) return source;
  const std::optional<TokenizerFiles> files = tokenizer_of_model(model, span);
  auto copy = std::make_shared<DataSource>(*source);
  for (Ingredient& one : copy->ingredients) {
    if (lacks_one(one)) std::get<TextSource>(one.kind).tokenizer = files;
  }
  return copy;
}

}  // namespace ppl
