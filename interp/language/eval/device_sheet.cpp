#include "interp/language/eval/device_sheet.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/plan/nccl_budget.h"

namespace ppl {
namespace {

// Reads a record's numbers, and then refuses the fields that nobody asked for.
class Fields {
 public:
  explicit Fields(const Argument& argument)
      : argument_(argument), record_(argument.value.as<Record>()) {
    if (!record_) throw argument.mismatch("`a100`, `h100`, `h200`, `b200`, or a record like them");
  }

  std::optional<Argument> find(std::string_view name) {
    known_.emplace_back(name);
    const Object* value = record_->find(name);
    return value ? std::optional(Argument{*value, argument_.span, name}) : std::nullopt;
  }

  // Without a default, the field is required.
  double number(std::string_view name, double least, double most,
                std::optional<double> otherwise = {}) {
    const std::optional<Argument> field = find(name);
    if (!field && !otherwise) missing_.emplace_back(name);
    if (!field) return otherwise.value_or(most);
    if (field->number() >= least && field->number() <= most) return field->number();
    throw field->mismatch(fmt::format("a number from {:g} to {:g}", least, most));
  }

  double rate(std::string_view name) { return number(name, 1e6, 1e21); }
  double share(std::string_view name, double otherwise) { return number(name, 1e-3, 1, otherwise); }
  double seconds(std::string_view name, double otherwise) { return number(name, 0, 1, otherwise); }

  void finish() const {
    for (const auto& [key, value] : record_->fields) {
      if (std::ranges::count(known_, key) > 0) continue;
      throw Diagnostic(*argument_.span, "a device has no field named `{}`", key)
          .note(fmt::format("it has {}", fmt::join(known_, ", ")))
          .suggest(key, known_);
    }
    if (missing_.empty()) return;
    throw Diagnostic(*argument_.span, "the device lacks `{}`", fmt::join(missing_, "`, `"))
        .help("to change a few fields of a known one, write `h100 + {memory: 94GiB}`");
  }

 private:
  const Argument& argument_;
  const Record* record_;
  std::vector<std::string> known_;
  std::vector<std::string> missing_;
};

}  // namespace

DeviceSheet read_device_sheet(const Argument& record) {
  Fields fields(record);
  const std::optional<Argument> name = fields.find("name");
  const double memory = fields.number("memory", 1, 0x1p50);
  const double reserve = fields.number("reserve", 0, 0x1p50, -1);

  const double products = fields.share("product_efficiency", 0.7);
  const double attention = fields.share("attention_efficiency", 0.5);
  const auto flops = [&](std::string_view field) {
    const double peak = fields.rate(field);
    return Speeds::Flops{peak, products * peak, attention * peak};
  };
  const double links = fields.share("link_efficiency", 0.75);
  Speeds speeds{.fp32 = flops("fp32_flops"), .bf16 = flops("bf16_flops")};
  speeds.capability = std::lround(10 * fields.number("compute_capability", 8, 100, 9));
  speeds.bytes_per_s = fields.rate("memory_bandwidth");
  speeds.state_bytes_per_s = speeds.bytes_per_s *= fields.share("memory_efficiency", 0.8);
  speeds.launch_seconds = fields.seconds("launch_seconds", 3e-6);
  speeds.within_node = {links * fields.rate("bandwidth_within_node"),
                        fields.seconds("latency_within_node", 3.4e-6)};
  speeds.between_nodes = {links * fields.rate("bandwidth_between_nodes"),
                          fields.seconds("latency_between_nodes", 14e-6)};
  speeds.sms = static_cast<int>(fields.number("sms", 1, 1e6, 128));
  speeds.error = fields.number("step_error", 0, 10, 0.25);
  speeds.host_bytes_per_s = fields.number("host_bandwidth", 1e6, 1e21, 15e9);
  const double host_memory = fields.number("host_memory", 1, 0x1p50, 0x1p37);
  fields.finish();
  if (reserve >= memory)
    throw Diagnostic(*record.span, "the device's `reserve` of {} bytes leaves none of its `memory`",
                     reserve);
  return {name ? name->text() : "a described device", static_cast<int64_t>(memory),
          reserve < 0 ? std::nullopt : std::optional(static_cast<int64_t>(reserve)), speeds,
          static_cast<int64_t>(host_memory)};
}

int64_t DeviceSheet::usable_bytes(const Mesh& mesh) const {
  return std::max<int64_t>(memory_bytes - reserve_bytes.value_or(nccl_budget::reserve_bytes(mesh)),
                           0);
}

}  // namespace ppl
