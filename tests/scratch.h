#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ppl::test {

// A temporary folder, removed with all that it holds.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "ppl-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("can't create " + name);
    path_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(const std::string& name, std::string_view bytes) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
  }

  // The message of the exception that `action` throws, with this folder's path written as DIR.
  template <typename Error, typename Action>
  std::string failure(Action action) const {
    try {
      action();
    } catch (const Error& error) {
      std::string message = error.what();
      for (size_t at = 0; (at = message.find(path_.native())) != std::string::npos;) {
        message.replace(at, path_.native().size(), "DIR");
      }
      return message;
    }
    return "no error";
  }

 private:
  std::filesystem::path path_;
};

}  // namespace ppl::test
