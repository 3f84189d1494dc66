#include "interp/tools/export/export_folder.h"

#include <algorithm>
#include <fstream>

#include "runtime/checkpoint/folder.h"
#include "support/diagnostic.h"
#include "support/files/checksum.h"
#include "support/files/output_file.h"
#include "support/files/paths.h"

namespace ppl {
namespace {

namespace fs = std::filesystem;

// Its first line is "run ID", and each other is "CHECKSUM NAME".
constexpr std::string_view listing_name = ".ppl-export";

// What an export wrote, so that the next knows what it may replace.
struct Listing {
  std::string run;
  std::vector<std::pair<std::string, std::string>> files;  // Each name, with its checksum.
};

Listing read_listing(const fs::path& folder) {
  Listing listing;
  std::ifstream file(folder / listing_name);
  if (std::string word; !(file >> word) || word != "run" || !(file >> listing.run)) return {};
  for (std::string checksum, name; file >> checksum && std::getline(file >> std::ws, name);) {
    if (name.find('/') == std::string::npos) listing.files.emplace_back(name, checksum);
  }
  return listing;
}

void require_replaceable(const fs::path& folder, const Listing& earlier, const std::string& run,
                         bool is_adapter, std::vector<std::string> names) {
  constexpr const char* help = "export to another folder, or delete what you don't need";
  const auto kind_of = [](bool adapter) { return adapter ? "an adapter" : "a whole model"; };
  const bool was_adapter = name_is_taken(folder / adapter_config_name);
  for (const auto& [name, checksum] : earlier.files) {
    if (!name_is_taken(folder / name)) continue;
    if (was_adapter != is_adapter) {
      throw Diagnostic({}, "`{}` holds {}, and this export is of {}", folder.string(),
                       kind_of(was_adapter), kind_of(is_adapter))
          .help(help);
    }
    if (earlier.run != run) {
      throw Diagnostic({}, "`{}` holds the export of another model or run", folder.string())
          .help(help);
    }
    if (checksum_of_file(folder / name) != checksum) {
      throw Diagnostic({}, "`{}` has been changed since it was exported", (folder / name).string())
          .help(help);
    }
    std::erase(names, name);
  }
  for (const std::string& name : names) {
    if (!name_is_taken(folder / name)) continue;
    throw Diagnostic({}, "`{}` is already there, and nothing shows that this run's export wrote it",
                     (folder / name).string())
        .help(help);
  }
}

// The config leaves first and comes last, so a folder that has one is whole.
void move_into_place(const fs::path& draft, const fs::path& folder, const Listing& earlier,
                     const std::string& run, std::vector<std::string> names) {
  std::ranges::stable_partition(names, [](const std::string& name) {
    return name != config_name && name != adapter_config_name;
  });
  std::string listing = fmt::format("run {}\n", run);
  for (const std::string& name : names)
    listing += fmt::format("{} {}\n", checksum_of_file(draft / name), name);
  write_file(draft / listing_name, listing);

  std::error_code ignored;
  for (auto file = earlier.files.rbegin(); file != earlier.files.rend(); ++file)
    fs::remove(folder / file->first, ignored);
  rename_path(draft / listing_name, folder / listing_name);
  for (const std::string& name : names) rename_path(draft / name, folder / name);
  sync_folder(folder);
}

}  // namespace

void write_export(const fs::path& folder, const std::string& run, const WeightFiles& weights,
                  const std::map<std::string, std::string>& texts) {
  std::vector<std::string> names = weights.names();
  for (const auto& text : texts) names.push_back(text.first);

  const FolderLock lock(folder);
  const Listing earlier = read_listing(folder);
  // transformers would prefer the first to shards, and take the last for the model to load.
  std::vector<std::string> in_the_way{"model.safetensors", "model.safetensors.index.json",
                                      adapter_config_name};
  in_the_way.insert(in_the_way.begin(), names.begin(), names.end());
  require_replaceable(folder, earlier, run, texts.contains(adapter_config_name),
                      std::move(in_the_way));

  const fs::path draft = draft_path(folder, lock.word(), 0);
  std::error_code ignored;
  try {
    make_folder(draft);
    weights.write(draft);
    for (const auto& [name, text] : texts) write_file(draft / name, text);
    move_into_place(draft, folder, earlier, run, std::move(names));
  } catch (const std::exception&) {
    fs::remove_all(draft, ignored);
    throw;
  }
  fs::remove(draft, ignored);
}

}  // namespace ppl
