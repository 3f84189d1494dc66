#include "runtime/data/document.h"

#include <fmt/ranges.h>

#include "support/error.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

class Joiner {
 public:
  explicit Joiner(ChatRenderer& chats) : chats_(chats) {}

  void add_row(const Json& row) {
    if (!row.is_object())
      throw RunError("the row is a JSON {}, and not an object", row.type_name());
    std::vector<std::string> forms = chat_forms_of(row);
    const bool chat = !forms.empty();
    const bool pair = has_field(row, "prompt") && has_field(row, "completion") &&
                      !row["prompt"].is_array() && !row["completion"].is_array();
    if (pair) forms.emplace_back("`prompt` with `completion`");
    if (has_field(row, "text")) forms.emplace_back("`text`");
    if (forms.size() > 1) {
      throw RunError(
          "the row has both {}: choose with a `format`, such as `fn(row) = row + {{text: none}}`, "
          "which leaves `text` out",
          fmt::join(forms, ", and "));
    }
    if (forms.empty()) {
      for (const auto& field : row.items()) forms.push_back(field.key());
      throw RunError(
          "the row needs `text`, `messages`, `conversations`, `prompt` with `completion`, or "
          "`instruction` with `output`, but has `{:.200}`; a `format` can rename them, as in "
          "`fn(row) = {{instruction: row.question, output: row.answer}}`",
          fmt::format("{}", fmt::join(forms, "`, `")));
    }
    if (chat) return add_chat(row, false);
    if (!pair) return add_text(row, "text", true);
    refuse_other_objectives(row);
    refuse_chat_fields(row);
    add_text(row, "prompt", false);
    add_text(row, "completion", true);
  }

  void add_piece(const Json& piece) {
    if (piece.is_string()) return add_text({{"text", piece}}, "text", true);
    if (has_field(piece, "chatml")) return add_chat(piece["chatml"], true);
    if (piece.is_object() && !has_field(piece, "text")) return add_row(piece);
    const bool has_loss = has_field(piece, "loss");
    if (!piece.is_object() || piece.size() != (has_loss ? 2 : 1) ||
        (has_loss && !piece["loss"].is_boolean())) {
      throw RunError(
          "`format` returns pieces such as `{{text: \"...\", loss: true}}`, but one is {}",
          piece.dump(-1, ' ', true).substr(0, 60));
    }
    add_text(piece, "text", !has_loss || piece["loss"].get<bool>());
  }

  std::optional<Document> document;

 private:
  void add_text(const Json& record, const char* name, bool counts) {
    const Json& text = record[name];
    if (!text.is_string())
      throw RunError("`{}` is a JSON {}, and not a string", name, text.type_name());
    if (!document) document = {.opening_counts = counts};
    document->text.append(text.get_ref<const std::string&>(), counts);
    document->closing_counts = counts;
  }

  void add_chat(const Json& row, bool chatml) {
    RenderedChat chat = chats_.render(read_conversation(row), chatml);
    if (chat.markup == Markup::none) return;
    if (!document) document.emplace();
    document->text.append(chat.text);
    document->markup = chat.markup;
    document->stops.merge(chat.stops);
  }

  ChatRenderer& chats_;
};

}  // namespace

std::optional<Document> read_row(const Json& row, ChatRenderer& chats) {
  Joiner joiner(chats);
  joiner.add_row(row);
  return std::move(joiner.document);
}

std::optional<Document> join_pieces(const Json& pieces, ChatRenderer& chats) {
  Joiner joiner(chats);
  for (const Json& piece : pieces) joiner.add_piece(piece);
  return std::move(joiner.document);
}

}  // namespace ppl
