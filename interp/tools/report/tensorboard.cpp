// An event file is a list of checksummed records, each a protocol buffer of TensorBoard's `Event`.
// The few fields that scalars need are simpler to write than to link a library for.

#include "interp/tools/report/tensorboard.h"

#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <string>

#include "support/diagnostic.h"
#include "support/files/glob.h"
#include "support/files/output_file.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

// A field's key is 8 times its number, plus how its value is coded.
enum class Key : char {
  wall_time = 1 * 8 + 1,  // Of Event.
  step = 2 * 8,
  file_version = 3 * 8 + 2,
  summary = 5 * 8 + 2,
  session_log = 7 * 8 + 2,
  value = 1 * 8 + 2,  // Of Summary.
  tag = 1 * 8 + 2,    // Of Summary.Value.
  simple_value = 2 * 8 + 5,
  status = 1 * 8,  // Of SessionLog.
};

constexpr uint64_t status_start = 1;

template <typename Number>
std::string fixed(Number number) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(Key key, const std::string& coded) { return static_cast<char>(key) + coded; }

std::string sized_field(Key key, const std::string& bytes) {
  return field(key, varint(bytes.size()) + bytes);
}

// The bytes, and then their CRC-32C, masked as TensorBoard masks it.
std::string with_checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78 : 0);
  }
  return bytes + fixed<uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8);
}

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::optional<std::filesystem::path> move_events_aside(const std::filesystem::path& folder) {
  const std::vector<std::filesystem::path> files = match_glob(folder, "events.out.tfevents.*ppl");
  if (files.empty()) return std::nullopt;
  std::filesystem::path earlier = first_free_name(folder / "earlier");
  make_folder(earlier);
  for (const std::filesystem::path& file : files) rename_path(file, earlier / file.filename());
  return earlier;
}

}  // namespace

// TensorBoard reads a folder's files in the order of their names.
TensorBoard::TensorBoard(const std::filesystem::path& folder, int64_t first_step, bool resumes)
    : path_(folder / fmt::format("events.out.tfevents.{:017.6f}-ppl", unix_seconds())) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw Diagnostic({}, "can't make the folder {}: {}", folder.string(), error.message());
  if (!resumes) earlier_ = move_events_aside(folder);
  file_.open(path_, std::ios::binary);
  write_event(0, sized_field(Key::file_version, "brain.Event:2"));
  write_event(first_step, sized_field(Key::session_log, field(Key::status, varint(status_start))));
}

void TensorBoard::write(const Record& line) {
  std::string values;
  for (const auto& [name, value] : line.fields) {
    if (name == "step" || !value.is_number()) continue;
    const std::string number = field(Key::simple_value, fixed(static_cast<float>(value.number())));
    values += sized_field(Key::value, sized_field(Key::tag, name) + number);
  }
  write_event(*line.find("step")->as<int64_t>(), sized_field(Key::summary, values));
}

void TensorBoard::write_event(int64_t step, std::string_view content) {
  std::string event = field(Key::wall_time, fixed(unix_seconds()));
  if (step > 0) event += field(Key::step, varint(step));
  event += content;
  file_ << with_checksum(fixed<uint64_t>(event.size())) << with_checksum(event) << std::flush;
  if (!file_) throw Diagnostic({}, "can't write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace ppl
