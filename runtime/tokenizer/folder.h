#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "runtime/tokenizer/tokenizer_files.h"

namespace ppl::tokenizer {

struct AddedToken {
  std::string content;
  bool takes_space_before = false;
  bool takes_space_after = false;
  bool normalized = false;  // It is looked for after the normalizer has run, and not before.
};

// A tokenizer's files, merged as transformers merges them. Throws RunError.
struct Folder {
  explicit Folder(const TokenizerFiles& files);

  nlohmann::ordered_json stages;  // tokenizer.json, with what the tokenizer's class imposes.
  bool class_imposed = false;
  std::vector<AddedToken> added;  // In the order that gives them their ids. Some may repeat.
  std::map<std::string, std::string> special_tokens;  // By names such as `eos_token`.
  std::map<std::string, std::string> chat_templates;  // By names such as `default`.
  std::vector<double> stop_ids;                       // Each `eos_token_id` of the model's configs.
};

// Only those, which is quicker.
std::map<std::string, std::string> read_chat_templates(const TokenizerFiles& files);

}  // namespace ppl::tokenizer
