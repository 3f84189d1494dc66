#include "runtime/data/chat_template.h"

#include <fmt/ranges.h>

#include "runtime/data/rows.h"
#include "support/error.h"
#include "support/files/json.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* chatml_name = "plain ChatML";

// Bytes have no special tokens, so they spell ChatML's out.
void require_chatml_tokens(const Tokenizer& tokenizer) {
  std::vector<std::string> missing;
  for (const char* token : chatml_tokens) {
    if (!tokenizer.is_bytes() && !tokenizer.added_tokens().contains(token))
      missing.emplace_back(token);
  }
  if (missing.empty()) return;
  throw RunError("ChatML needs the special tokens `{}`, which {} lacks",
                 fmt::join(missing, "` and `"), tokenizer.name());
}

Json describe_for_python(const Tokenizer& tokenizer) {
  Json added = Json::array();
  for (const auto& [text, id] : tokenizer.added_tokens()) added.push_back(text);
  Json stops = Json::array();
  for (const int32_t id : tokenizer.stop_tokens()) stops.push_back(tokenizer.spelling_of(id));
  Json templates = tokenizer.chat_templates();
  templates[chatml_name] = plain_chatml(tokenizer);
  return {{"templates", templates},
          {"special_tokens", tokenizer.special_tokens()},
          {"added_tokens", tokenizer.is_bytes() ? Json(chatml_tokens) : added},
          {"stops", stops}};
}

}  // namespace

std::string plain_chatml(const Tokenizer& tokenizer) {
  std::string opening;
  for (const int32_t id : tokenizer.opening())
    opening += fmt::format("{{{{ {} }}}}", json_string(tokenizer.spelling_of(id)));
  return opening +
         R"({% for message in messages %})"
         R"({{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }})"
         R"({% endfor %})"
         R"({% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";
}

std::string ChatRenderer::choose_template(const Conversation& chat, bool chatml) const {
  const auto& templates = tokenizer_.chat_templates();
  const char* name =
      chat.variables.contains("tools") && templates.contains("tool_use") ? "tool_use" : "default";
  const bool has = templates.contains(name);
  const bool writes_chatml = has && templates.at(name).find(chatml_tokens[0]) != std::string::npos;
  if (chatml || writes_chatml) require_chatml_tokens(tokenizer_);
  if (chatml && !writes_chatml) return chatml_name;
  if (has) return name;
  if (tokenizer_.is_bytes()) {
    throw RunError(
        "the row is a chat, and the model comes from no folder that has a tokenizer and its chat "
        "template: download that folder, name a `tokenizer`, or add `format = chatml`");
  }
  throw RunError(
      "the row is a chat, and {} has no chat template: add `format = chatml`, or name a template "
      "with `tokenizer(DIR, template = FILE)`",
      tokenizer_.name());
}

// After a failure the source is refused, so no later chat waits for a template that never ends.
Json ChatRenderer::ask(const Json& request) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    if (!python_) {
      python_ = std::make_unique<PythonChild>("chats");
      python_->send(describe_for_python(tokenizer_).dump());
    }
    python_->send(request.dump());
    // JSON's escapes take up to six bytes for one.
    return parse_json(python_->receive(6 * max_uncut_bytes), "Python's reply");
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

RenderedChat ChatRenderer::render(const Conversation& chat, bool chatml) {
  if (chat.messages.empty()) return {};
  return render_by(
      choose_template(chat, chatml),
      {{"messages", chat.messages}, {"trained", chat.trained}, {"variables", chat.variables}});
}

RenderedChat ChatRenderer::render_prompt(const std::string& question, bool chatml) {
  if (!chatml && !tokenizer_.chat_templates().contains("default"))
    throw RunError("a chat needs a template, and {} has none", tokenizer_.name());
  return render_by(choose_template({}, chatml), {{"question", question}});
}

RenderedChat ChatRenderer::render_by(const std::string& name, Json request) {
  request["template"] = name;
  Json reply;
  try {
    reply = ask(request);
  } catch (const RunError& error) {
    throw RunError("{} {}",
                   name == chatml_name ? name : "the chat template of " + tokenizer_.name(),
                   error.what());
  }
  RenderedChat rendered{.markup = name == chatml_name ? Markup::plain_chatml : Markup::own};
  bool counts = true;
  for (const Json& part : reply["parts"])
    rendered.text.append(part.get_ref<const std::string&>(), counts = !counts);
  for (const Json& stop : tokenizer_.is_bytes() ? Json() : reply["stops"])
    rendered.stops.insert(tokenizer_.added_tokens().at(stop.get<std::string>()));
  return rendered;
}

}  // namespace ppl
