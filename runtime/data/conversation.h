#pragma once

#include <nlohmann/json.hpp>
#include <vector>

namespace ppl {

// A chat in the one form that chat templates read, which is OpenAI's.
struct Conversation {
  // Each has a `role` and a `content`, which is a string or a list of text parts. A tool's
  // result of any other type is in `tool_result`.
  nlohmann::ordered_json messages = nlohmann::ordered_json::array();
  std::vector<size_t> trained;  // The assistant's messages that count in the loss.
  nlohmann::ordered_json variables = nlohmann::ordered_json::object();  // Such as `tools`.
};

// Whether the field is there, and is not null.
bool has_field(const nlohmann::ordered_json& record, const char* name);

// The forms of a chat that a row has, each as its fields in words: "`messages`".
std::vector<std::string> chat_forms_of(const nlohmann::ordered_json& row);

// Reads OpenAI's `messages`, ShareGPT's `conversations`, Alpaca's fields, or messages as `prompt`
// and `completion`. A field that changes what is trained is honored, or else a RunError names it.
Conversation read_conversation(const nlohmann::ordered_json& row);

// Throws RunError for a field of a row that asks for training of a kind that ppl lacks.
void refuse_other_objectives(const nlohmann::ordered_json& row);

// Throws RunError for a field that only a chat can honor, in a row that is none.
void refuse_chat_fields(const nlohmann::ordered_json& row);

}  // namespace ppl
