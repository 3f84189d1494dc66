#include "interp/eval/builtins.h"
#include "interp/eval/settings.h"
#include "runtime/data/source.h"

namespace ppl {
namespace {

Object source_of(DataSource source) {
  return Opaque(TokenSource{std::make_shared<const DataSource>(std::move(source))});
}

Object text(const Call& call) {
  if (call[1].given() && !(call[1].value == Text("bytes"))) throw call[1].mismatch("`bytes`");
  TextSource source;
  for (const Argument& glob : call[0].one_or_more()) {
    glob.path();
    source.globs.push_back({glob.directory(), glob.text()});
  }
  if (source.globs.empty()) throw call[0].mismatch("at least one glob");
  return source_of({source});
}

Object adamw(const Call& call) {
  Opaque<Optimizer> result({});
  Optimizer& optimizer = result.value;
  if (call[0].given()) {
    if (!is_function(call[0].value)) call[0].number_at_least(0);
    optimizer.learning_rate = call[0].value;
    result.hold(call[0].value, call.span);
  }
  if (call[1].given()) {
    const Arguments betas = call[1].items();
    const auto in_range = [&](size_t i) { return betas[i].number() >= 0 && betas[i].number() < 1; };
    if (betas.size() != 2 || !in_range(0) || !in_range(1))
      throw call[1].mismatch("two numbers, from 0 to below 1");
    optimizer.adamw.beta1 = betas[0].number();
    optimizer.adamw.beta2 = betas[1].number();
  }
  // With no `eps` at all, a weight whose gradient is zero would become NaN.
  if (call[2].given()) optimizer.adamw.eps = call[2].number_at_least(1e-30);
  if (call[3].given()) optimizer.adamw.weight_decay = call[3].number_at_least(0);
  return result;
}

}  // namespace

Builtins training_builtins() {
  return {
      {"text", {"glob", "tokenizer?"}, text},
      {"random_tokens", {}, [](const Call&) { return source_of({RandomSource{}}); }},
      {"adamw", {"lr?", "betas?", "eps?", "weight_decay?"}, adamw},
  };
}

}  // namespace ppl
