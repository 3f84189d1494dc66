#pragma once

#include "runtime/data/chat_template.h"

namespace ppl {

// A text to be tokenized as a whole.
struct Document {
  MaskedText text;
  // Whether the tokens that go before it and after it count. A chat has none but its template's.
  bool opening_counts = true;
  bool closing_counts = true;
  Markup markup = Markup::none;
  std::set<int32_t> stops;  // The tokens that end the assistant's turns.
};

// Both throw RunError for what has no known form. Null drops the row.
std::optional<Document> read_row(const nlohmann::ordered_json& row, ChatRenderer& chats);
std::optional<Document> join_pieces(const nlohmann::ordered_json& pieces, ChatRenderer& chats);

}  // namespace ppl
