#pragma once

#include <array>
#include <memory>
#include <set>

#include "runtime/data/conversation.h"
#include "runtime/python/python_child.h"
#include "runtime/tokenizer/tokenizer.h"

namespace ppl {

inline constexpr std::array<const char*, 2> chatml_tokens{"<|im_start|>", "<|im_end|>"};

// ChatML, for a tokenizer that has no such template of its own, as a chat template.
std::string plain_chatml(const Tokenizer& tokenizer);

// Whose template wrote a chat.
enum class Markup : uint8_t { none, own, plain_chatml };

struct RenderedChat {
  MaskedText text;  // The assistant's turns count.
  Markup markup = Markup::none;
  std::set<int32_t> stops;  // The tokens that end those turns.
};

// Renders conversations with a tokenizer's chat template, in a Python that starts at the first.
// Every failure is a RunError.
class ChatRenderer {
 public:
  // The tokenizer must outlive it.
  explicit ChatRenderer(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // With `chatml`, the tokenizer's template is used only if it writes ChatML.
  RenderedChat render(const Conversation& chat, bool chatml);
  // A user's message, and the header of the assistant's answer.
  RenderedChat render_prompt(const std::string& question, bool chatml);

 private:
  RenderedChat render_by(const std::string& name, nlohmann::ordered_json request);
  std::string choose_template(const Conversation& chat, bool chatml) const;
  nlohmann::ordered_json ask(const nlohmann::ordered_json& request);

  const Tokenizer& tokenizer_;
  std::unique_ptr<PythonChild> python_;
  std::exception_ptr failure_;
};

}  // namespace ppl
