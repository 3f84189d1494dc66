// A checkpoint: its manifest, and the pieces that it names.

#include <optional>

#include "runtime/checkpoint/checkpoint.h"
#include "support/files/checksum.h"
#include "tests/fuzz/fuzz.h"

namespace ppl::test {
namespace {

// No mutation would find the right checksum, so a manifest without one gets it here.
std::string sign(std::string_view text) {
  if (text.find("\"checksum\"") != std::string_view::npos) return std::string(text);
  return fmt::format(R"({}"checksum": "{}"}})", text,
                     Checksum().add(std::as_bytes(std::span(text))).text());
}

void read_weights(const Checkpoint& checkpoint) {
  const Manifest& manifest = checkpoint.manifest();
  for (const Manifest::Tensors* tensors : {&manifest.weights, &manifest.state}) {
    for (const auto& [name, tensor] : *tensors) {
      if (tensors == &manifest.state && manifest.weights.contains(name)) continue;
      const int64_t elements = count_elements(tensor.shape);
      std::vector<float> values(std::min<int64_t>(elements, 256));
      const FloatReader read = checkpoint.open(name);
      read(0, values);
      read(elements - std::ssize(values), values);
    }
  }
}

}  // namespace

void fuzz(std::string_view input) {
  const std::string manifest = sign(take_part(input));
  const std::filesystem::path& folder =
      unpack(manifest + "~|~|" + std::string(input),
             {"manifest.json", "weights-00000.safetensors", "weights-00001.safetensors",
              "optimizer-00000.safetensors", "optimizer-00001.safetensors"});
  std::optional<Checkpoint> checkpoint;
  try {
    checkpoint.emplace(folder);
  } catch (const RunError&) {
    return;
  }
  const std::string printed = print_manifest(checkpoint->manifest());
  require(print_manifest(parse_manifest(printed, "printed")) == printed, "a manifest reads back");
  try {
    read_weights(*checkpoint);
    checkpoint->verify(0, 1);
  } catch (const RunError&) {
    return;
  }
}

}  // namespace ppl::test
