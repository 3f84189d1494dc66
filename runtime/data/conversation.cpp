#include "runtime/data/conversation.h"

#include <algorithm>
#include <array>
#include <map>

#include "support/error.h"
#include "support/files/json.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array lists_of_messages{"messages", "conversations", "conversation"};
// What trainers call the switch that takes a message out of the loss. torchtune's is `masked`.
constexpr std::array loss_switches{"weight", "loss", "train", "training", "step_loss_mask"};

// Tables give every row every column, and fill the gaps with an empty value of its type.
bool is_filled(const Json& record, const char* name) {
  if (!has_field(record, name)) return false;
  const Json& value = record[name];
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

std::string quoted(const Json& value) {
  return value.is_structured() ? fmt::format("a JSON {}", value.type_name())
                               : value.dump().substr(0, 60);
}

void refuse_fields(const Json& record, std::initializer_list<const char*> names,
                   std::string_view reason) {
  for (const char* name : names) {
    if (is_filled(record, name)) throw RunError("`{}` can't be honored: {}", name, reason);
  }
}

const std::string& string_in(const Json& record, const char* name) {
  if (!has_field(record, name)) throw RunError("`{}` is missing", name);
  if (record[name].is_string()) return record[name].get_ref<const std::string&>();
  throw RunError("`{}` is {}, and not a string", name, quoted(record[name]));
}

// Tables often hold a nested value as JSON in a string.
Json nested_in(const Json& record, const char* name) {
  if (!record[name].is_string()) return record[name];
  return parse_json(string_in(record, name), fmt::format("`{}`", name));
}

// Hugging Face's `Sequence` holds a list of records as a record of lists.
Json list_in(const Json& record, const char* name) {
  Json value = nested_in(record, name);
  if (value.is_array()) return value;
  if (!value.is_object() || !std::ranges::all_of(value, [&](const Json& column) {
        return column.is_array() && column.size() == value.front().size();
      })) {
    throw RunError("`{}` is {}, and not a list", name, quoted(value));
  }
  Json list = Json::array();
  for (const auto& [key, column] : value.items()) {
    for (size_t i = 0; i < column.size(); ++i) list[i][key] = column[i];
  }
  return list;
}

bool switch_in(const Json& record, const char* name) {
  const Json& value = record[name];
  if (value.is_boolean()) return value.get<bool>();
  if (value == 0 || value == 1) return value == 1;
  throw RunError("`{}` is {}, and must be 0 or 1: a message counts fully or not at all", name,
                 quoted(value));
}

std::string role_of(std::string spelled) {
  static const std::map<std::string, std::string> roles{
      {"system", "system"},       {"developer", "developer"},
      {"user", "user"},           {"human", "user"},
      {"assistant", "assistant"}, {"gpt", "assistant"},
      {"chatgpt", "assistant"},   {"model", "assistant"},
      {"bot", "assistant"},       {"ai", "assistant"},
      {"bing", "assistant"},      {"bard", "assistant"},
      {"tool", "tool"},           {"function", "tool"},
      {"observation", "tool"},    {"function_response", "tool"},
      {"ipython", "tool"},        {"function_call", "function_call"}};
  const std::string shown = quoted(Json(spelled));
  for (char& byte : spelled) byte = byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
  if (const auto found = roles.find(spelled); found != roles.end()) return found->second;
  throw RunError(
      "the role {} is unknown: ppl knows system, user, assistant and tool, and a `format` can "
      "rename it or drop the row",
      shown);
}

// A call may be the bare function, without OpenAI's record around it.
Json calls_of(const Json& given) {
  Json calls = Json::array();
  for (const Json& one : given.is_array() ? given : Json::array({given})) {
    Json call = has_field(one, "function") ? one : Json{{"type", "function"}, {"function", one}};
    if (!has_field(call["function"], "name") || !call["function"]["name"].is_string())
      throw RunError("a tool call has no function's `name`");
    calls.push_back(std::move(call));
  }
  return calls;
}

// Parts that hold reasoning move to the field where templates look for it.
void keep_text_parts(Json& message) {
  Json texts = Json::array();
  std::string reasoning;
  for (const Json& part : message["content"]) {
    if (part.is_string()) {
      texts.push_back({{"type", "text"}, {"text", part}});
      continue;
    }
    const std::string& type = string_in(part, "type");
    for (const char* name : loss_switches) {
      if (has_field(part, name))
        throw RunError("`{}` of a part can't be honored: a message counts as a whole", name);
    }
    if (type == "thinking") {
      reasoning += string_in(part, "thinking");
    } else if (type == "text" || type == "input_text" || type == "output_text") {
      texts.push_back({{"type", "text"}, {"text", string_in(part, "text")}});
    } else {
      throw RunError("`content` has a part of the type {}, and ppl trains on text alone",
                     quoted(Json(type)));
    }
  }
  message["content"] = std::move(texts);
  if (!reasoning.empty()) message["reasoning_content"] = reasoning;
}

// Under any of their names, they become a list in `tool_calls`. No calls are no field.
void settle_calls(Json& message) {
  Json calls;
  for (const char* name : {"function_call", "tool_calls"}) {
    if (is_filled(message, name)) calls = calls_of(nested_in(message, name));
  }
  if (message["role"] == "function_call") {
    calls = calls_of(parse_json(string_in(message, "content"), "the call"));
    message.update({{"role", "assistant"}, {"content", ""}});
  }
  message.erase("tool_calls");
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
}

void settle_content(Json& message) {
  if (!message.contains("content")) {
    if (!message.contains("tool_calls") && !message.contains("reasoning_content"))
      throw RunError("`content` is missing");
    message["content"] = "";
  }
  const Json content = message["content"];
  if (content.is_string()) return;
  const bool has_parts = content.is_array() && !content.empty() && has_field(content[0], "type");
  if (message["role"] == "tool" && !has_parts) {
    message.update({{"tool_result", content}, {"content", ""}});
  } else if (content.is_array()) {
    keep_text_parts(message);
  } else {
    throw RunError("`content` is {}, and not a string", quoted(content));
  }
}

// As transformers does, it drops null fields, and passes on those that it doesn't know.
Json read_message(const Json& given) {
  if (!given.is_object()) throw RunError("it is {}, and not an object", quoted(given));
  refuse_fields(given,
                {"train_detail", "training_detail", "loss_scale", "loss_weight", "loss_mask"},
                "a message counts as a whole, or with `weight` = 0 not at all");
  refuse_fields(given, {"audio", "images"}, "ppl trains on text alone");
  refuse_fields(given, {"refusal"}, "write it as the `content`");

  Json message = Json::object();
  for (const auto& [name, value] : given.items()) {
    if (!value.is_null()) message[name] = value;
  }
  const bool sharegpt = !has_field(given, "role") && has_field(given, "from");
  message["role"] = role_of(string_in(given, sharegpt ? "from" : "role"));
  if (!has_field(given, "content") && has_field(given, "value"))
    message["content"] = given["value"];

  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (is_filled(given, name)) message["reasoning_content"] = string_in(given, name);
  }
  settle_calls(message);
  settle_content(message);
  return message;
}

bool is_trained(const Json& message) {
  const bool assistant = message["role"] == "assistant";
  bool trained = assistant;
  const auto heed = [&](const char* name, bool to_train) {
    if (!has_field(message, name)) return;
    const bool on = switch_in(message, name) == to_train;
    if (on && !assistant)
      throw RunError("`{}` can't be honored: only the assistant's messages count", name);
    trained = trained && on;
  };
  for (const char* name : loss_switches) heed(name, true);
  heed("masked", false);
  return trained;
}

void add_messages(const Json& list, bool may_count, Conversation& chat) {
  for (const Json& given : list) {
    try {
      Json message = read_message(given);
      if (is_trained(message) && may_count) chat.trained.push_back(chat.messages.size());
      chat.messages.push_back(std::move(message));
    } catch (const RunError& error) {
      throw RunError("message {}: {}", chat.messages.size() + 1, error.what());
    }
  }
}

Json said_by(const char* role, const Json& content) {
  return Json::array({{{"role", role}, {"content", content}}});
}

void add_alpaca(const Json& row, Conversation& chat) {
  for (const Json& pair : is_filled(row, "history") ? list_in(row, "history") : Json::array()) {
    if (!pair.is_array() || pair.size() != 2)
      throw RunError("`history` must hold pairs of a question and its answer");
    add_messages(said_by("user", pair[0]), true, chat);
    add_messages(said_by("assistant", pair[1]), true, chat);
  }
  std::string question = string_in(row, "instruction");
  refuse_fields(row, {"context"}, "join it to the `input` with a `format`");
  if (is_filled(row, "input"))
    question += (question.empty() ? "" : "\n\n") + string_in(row, "input");
  add_messages(said_by("user", question), true, chat);
  add_messages(said_by("assistant", string_in(row, "output")), true, chat);
}

// ShareGPT's and Alpaca's rows have it beside their messages.
void add_system_prompt(const Json& row, Conversation& chat) {
  for (const char* name : {"system", "system_prompt"}) {
    if (!is_filled(row, name)) continue;
    const Json message = said_by("system", string_in(row, name))[0];
    if (chat.messages[0]["role"] != "system") {
      chat.messages.insert(chat.messages.begin(), message);
      for (size_t& index : chat.trained) ++index;
    } else if (chat.messages[0]["content"] != message["content"]) {
      throw RunError("`{}` differs from the system message: choose with a `format`", name);
    }
  }
}

Json read_variables(const Json& row) {
  Json variables = Json::object();
  if (is_filled(row, "chat_template_kwargs")) variables = nested_in(row, "chat_template_kwargs");
  if (!variables.is_object()) throw RunError("`chat_template_kwargs` must be an object");
  if (has_field(row, "enable_thinking")) variables["enable_thinking"] = row["enable_thinking"];
  for (const char* name : {"tools", "documents"}) {
    if (is_filled(row, name) && !list_in(row, name).empty()) variables[name] = list_in(row, name);
  }
  for (const Json& function : is_filled(row, "functions") ? list_in(row, "functions") : Json())
    variables["tools"].push_back({{"type", "function"}, {"function", function}});
  return variables;
}

bool has_messages_as_pair(const Json& row) {
  return has_field(row, "prompt") && has_field(row, "completion") &&
         (row["prompt"].is_array() || row["completion"].is_array());
}

}  // namespace

bool has_field(const Json& record, const char* name) {
  return record.is_object() && record.contains(name) && !record[name].is_null();
}

std::vector<std::string> chat_forms_of(const Json& row) {
  std::vector<std::string> forms;
  for (const char* name : lists_of_messages) {
    if (has_field(row, name)) forms.push_back(fmt::format("`{}`", name));
  }
  if (has_field(row, "instruction") && has_field(row, "output"))
    forms.emplace_back("`instruction` with `output`");
  if (has_messages_as_pair(row)) forms.emplace_back("`prompt` with `completion`");
  return forms;
}

void refuse_other_objectives(const Json& row) {
  refuse_fields(row, {"image", "images", "video", "videos", "audio", "audios"},
                "ppl trains on text alone");
  for (const char* name : {"label", "kto_tag"}) {
    if (has_field(row, name) && row[name] == false)
      throw RunError("`{}` marks the answer as a bad one: drop such rows with a `format`", name);
  }
  if (has_field(row, "weight") && row["weight"].is_number() && row["weight"] != 1)
    throw RunError("the row's `weight` can't be honored: all rows weigh the same");
}

void refuse_chat_fields(const Json& row) {
  refuse_fields(row, {"system", "system_prompt", "history", "tools"},
                "only a chat has it, so write `prompt` as a list of messages");
}

Conversation read_conversation(const Json& row) {
  refuse_other_objectives(row);
  Conversation chat;
  const auto* list = std::ranges::find_if(lists_of_messages,
                                          [&](const char* name) { return has_field(row, name); });
  if (list != lists_of_messages.end()) {
    add_messages(list_in(row, *list), true, chat);
    if (chat.trained.empty())
      refuse_fields(row, {"chosen", "rejected"}, "ppl doesn't train on preferences");
  } else if (has_messages_as_pair(row)) {
    const auto messages = [](const Json& side, const char* role) {
      return side.is_array() ? side : said_by(role, side);
    };
    add_messages(messages(row["prompt"], "user"), false, chat);
    add_messages(messages(row["completion"], "assistant"), true, chat);
  } else if (has_field(row, "instruction")) {
    add_alpaca(row, chat);
  } else {
    throw RunError("a chat needs `messages`, `conversations`, or `instruction` with `output`");
  }
  if (chat.messages.empty()) return chat;
  add_system_prompt(row, chat);
  chat.variables = read_variables(row);
  return chat;
}

}  // namespace ppl
