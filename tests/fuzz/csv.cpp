// A schedule's CSV file, from its text to the check of its order. The input's first two bytes are
// the counts of chunks and of microbatches.

#include <algorithm>

#include "interp/compiler/schedule/order.h"
#include "interp/language/eval/builtins.h"
#include "interp/language/eval/evaluator.h"
#include "tests/fuzz/fuzz.h"

void ppl::test::fuzz(std::string_view input) {
  if (input.size() < 2) return;
  static const Builtins builtins = schedule_builtins();
  const Builtin& from_csv = *std::ranges::find(builtins, "from_csv", &Builtin::title);
  static const Span span{make_source({"program.ppl", "from_csv"})};
  Evaluator evaluator;
  const auto argument = [&](Object value) { return Argument{std::move(value), &span, "it"}; };
  const std::string path = unpack(input.substr(2), {"order.csv"}) / "order.csv";

  Object schedule;
  try {
    schedule = from_csv.body({evaluator, span, {argument(Text(path))}});
  } catch (const Diagnostic& error) {
    render(error);
    return;
  }
  for (int ranks = 1; ranks <= 4; ++ranks) {
    Pipeline pipeline{Order(ranks), 1 + (input[0] & 3), 1 + (input[1] & 7)};
    try {
      for (int rank = 0; rank < ranks; ++rank) {
        const Object jobs = schedule.as<Builtin>()->body(
            {evaluator,
             span,
             {argument(rank), argument(ranks), argument(pipeline.chunks),
              argument(pipeline.microbatches)}});
        for (const Object& job : jobs.as<List>()->items)
          pipeline.order[rank].push_back(*job.as<Job>());
      }
      check_pipeline(pipeline, (input[0] & 4) != 0, span);
      require(std::ssize(ranks_of_stages(pipeline)) == pipeline.stages(), "each stage has a rank");
    } catch (const Diagnostic& error) {
      render(error);
    }
  }
}
