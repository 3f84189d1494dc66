// `ppl schedule CASE.json`: the search for a schedule, on costs that a file gives.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "interp/compiler/search/orders/search.h"
#include "interp/tools/cli/commands.h"
#include "support/diagnostic.h"
#include "support/files/json.h"

namespace ppl {
namespace {

using Json = nlohmann::ordered_json;

// With these the search takes a few seconds and under a gigabyte.
constexpr int max_stages = 4096;
constexpr int max_chunks = 256;
constexpr int max_forward_jobs = 1'000'000;

// Whole numbers up to this are exact, and a rank's sum of them can't overflow.
constexpr double max_number = 1e15;

// An object of the case, which names the file and the field in its errors.
class Fields {
 public:
  Fields(const Json& object, std::string file, const std::string& name)
      : object_(object), file_(std::move(file)), prefix_(name.empty() ? "" : name + ".") {
    if (object.is_object()) return;
    throw Diagnostic({}, "{}: {} must be an object, but is {}", file_,
                     name.empty() ? "the case" : "`" + name + "`", describe(object));
  }

  Diagnostic error(const char* key, std::string_view problem) const {
    return Diagnostic({}, "{}: `{}{}` {}", file_, prefix_, key, problem);
  }

  double number(const char* key) const {
    const Json& value = get(key);
    if (value.is_number() && value.get<double>() >= 0 && value.get<double>() <= max_number) {
      return value.get<double>();
    }
    throw expected(key, fmt::format("a number from 0 to {:g}", max_number));
  }

  int count(const char* key, int most) const {
    const Json& value = get(key);
    const double number = value.is_number() ? value.get<double>() : 0;
    if (number >= 1 && number <= most && number == std::floor(number)) {
      return static_cast<int>(number);
    }
    throw expected(key, fmt::format("a whole number from 1 to {}", most));
  }

  std::vector<Fields> objects(const char* key, size_t most) const {
    const Json& list = get(key);
    if (!list.is_array() || list.empty() || list.size() > most) {
      throw expected(key, fmt::format("a list of 1 to {} objects", most));
    }
    std::vector<Fields> objects;
    for (const Json& element : list) {
      objects.emplace_back(element, file_, fmt::format("{}{}[{}]", prefix_, key, objects.size()));
    }
    return objects;
  }

 private:
  static std::string describe(const Json& value) {
    if (value.is_array()) return fmt::format("a list of {}", value.size());
    return value.is_object() ? "an object" : value.is_string() ? "a string" : value.dump();
  }

  const Json& get(const char* key) const {
    if (!object_.contains(key)) throw error(key, "is missing");
    return object_.at(key);
  }

  Diagnostic expected(const char* key, std::string_view what) const {
    return error(key, fmt::format("must be {}, but is {}", what, describe(get(key))));
  }

  const Json& object_;
  std::string file_;
  std::string prefix_;
};

struct Case {
  Costs costs;
  SearchLimits limits;
  double bytes_per_unit = 1;  // A case's memory has any unit, and the search counts whole bytes.
};

SearchLimits read_counts(const Fields& fields, int stages) {
  SearchLimits limits{.ranks = fields.count("ranks", max_stages),
                      .microbatches = fields.count("microbatches", max_forward_jobs)};
  limits.chunks = stages / limits.ranks;
  if (stages % limits.ranks != 0) {
    throw fields.error("stages", fmt::format("lists {}, which {} ranks can't share equally", stages,
                                             limits.ranks));
  }
  if (limits.chunks > max_chunks) {
    throw fields.error("stages", fmt::format("lists {} for each rank, and the limit is {}",
                                             limits.chunks, max_chunks));
  }
  if (limits.microbatches > max_forward_jobs / stages) {
    throw fields.error("microbatches",
                       fmt::format("is {}, and the limit for {} stages is {}", limits.microbatches,
                                   stages, max_forward_jobs / stages));
  }
  return limits;
}

Case read_case(const Fields& fields) {
  const std::vector<Fields> stages = fields.objects("stages", max_stages);
  Case read{.limits = read_counts(fields, static_cast<int>(stages.size()))};
  read.costs.latency_seconds = fields.number("latency");

  const double limit = fields.number("memory_limit");
  double largest = limit;
  for (const Fields& stage : stages) {
    largest = std::max({largest, stage.number("memory"), stage.number("weight_memory")});
  }
  // A power of two scales exactly. The limit has a little to spare, so that 3 x 0.1 fits in 0.3.
  read.bytes_per_unit = std::ldexp(1, 50 - std::ilogb(std::max(largest, 1e-200)));
  const auto bytes = [&](double units) { return std::llround(units * read.bytes_per_unit); };
  read.limits.memory_bytes.assign(read.limits.ranks, bytes(limit * (1 + 1e-12)));
  for (const Fields& stage : stages) {
    read.costs.stages.push_back({.forward_seconds = stage.number("forward"),
                                 .input_seconds = stage.number("input"),
                                 .weight_seconds = stage.number("weight"),
                                 .forward_bytes = bytes(stage.number("memory")),
                                 .weight_bytes = bytes(stage.number("weight_memory"))});
  }
  return read;
}

int print_schedule(const std::string& file) {
  const Json json = read_json_file(file);
  const Fields fields(json, file, "");
  const auto [costs, limits, bytes_per_unit] = read_case(fields);

  const SearchResult result = search_schedule(costs, limits);
  if (!result.fits) {
    const double needed = static_cast<double>(std::ranges::max(result.peak_bytes)) / bytes_per_unit;
    throw fields.error("memory_limit", "is too small for even one microbatch")
        .help(fmt::format("the best placement found needs {:.13g}", needed));
  }
  for (const std::vector<Job>& jobs : result.order) {
    std::vector<std::string> names;
    for (const Job& job : jobs) names.push_back(name_of(job));
    print(fmt::format("{}\n", fmt::join(names, ",")));
  }
  const double distance = result.lower_bound > 0 ? result.makespan / result.lower_bound - 1 : 0;
  fmt::print(stderr, "makespan {:.10g}, {:.2f}% above the lower bound of {:.10g}\n",
             result.makespan, 100 * distance, result.lower_bound);
  return 0;
}

}  // namespace

Command schedule_command() {
  const auto file = std::make_shared<std::string>();
  return {"schedule",
          "Prints the best schedule that it finds for given costs",
          {{.name = "CASE",
            .into = file.get(),
            .help = "A JSON file of costs and limits",
            .required = true}},
          [file] { return print_schedule(*file); }};
}

}  // namespace ppl
