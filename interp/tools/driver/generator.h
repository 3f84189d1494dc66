#pragma once

#include <memory>
#include <optional>
#include <string>

#include "interp/tools/driver/newest_weights.h"
#include "interp/tools/driver/prompt.h"
#include "interp/tools/driver/sampler.h"
#include "interp/tools/driver/session.h"

namespace ppl {

struct GenerationRequest {
  static constexpr int64_t usual_tokens = 256;
  static constexpr int64_t max_tokens = 1 << 24;  // With the prompt's.

  std::string prompt;
  bool is_chat = false;
  std::optional<int64_t> tokens;  // The most to add.
  Sampler sampler;
};

struct GeneratedToken {
  int32_t id = 0;
  std::string text;  // The whole characters that it completes.
};

// Continues a prompt, a token at a time. All processes make the same calls, and get the same
// tokens. Every failure is a Diagnostic.
class Generator {
 public:
  // The first three must outlive it.
  Generator(Session& session, const Program& program, const GenerationRequest& request, Team& team);

  const std::vector<Diagnostic>& warnings() const { return newest_.warnings; }

  // None after a token that stops, or after as many as were asked for.
  std::optional<GeneratedToken> next();

 private:
  void choose_length(std::optional<int64_t> wanted);
  bool try_plan(int64_t length);
  void plan(int64_t length);
  std::span<const float> take_turn(int64_t turn, bool prefills, int32_t filler = 0);
  std::span<const float> next_logits();
  std::string take_text();

  Session& session_;
  const Program& program_;
  Team& team_;
  Sampler sampler_;
  Settings settings_;
  Resumption newest_;
  std::optional<TokenizedPrompt> prompt_;  // Its tokens grow.
  int64_t end_ = 0;                        // The most that they may come to.

  std::unique_ptr<PreparedGeneration> planned_;
  std::unique_ptr<Trainer> ranks_;
  int64_t cached_ = 0;        // The tokens whose keys and values the caches hold.
  bool looks_ahead_ = false;  // Whether a token's logits have followed the padding after it.
  std::string bytes_;         // That are no text yet.
};

}  // namespace ppl
