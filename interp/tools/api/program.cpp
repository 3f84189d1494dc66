#include "interp/tools/api/compilation.h"
#include "interp/tools/api/supervised.h"

namespace ppl::api {

Program Program::from_file(std::filesystem::path path) {
  Program program;
  program.path_ = std::move(path);
  std::error_code removed;
  program.start_ = std::filesystem::current_path(removed);
  return program;
}

Program Program::from_text(std::string text, std::filesystem::path name) {
  Program program = from_file(std::move(name));
  program.text_ = std::move(text);
  return program;
}

Program& Program::set_expression(std::string_view name, std::string_view expression) {
  overrides_.push_back(fmt::format("{}={}", name, expression));
  return *this;
}

Program& Program::set_real(std::string_view name, double value) {
  const std::string digits = fmt::format("{}", value);
  const bool looks_whole = digits.find_first_not_of("-0123456789") == std::string::npos;
  return set_expression(name, looks_whole ? digits + ".0" : digits);
}

Program& Program::set(std::string_view name, std::string_view text) {
  constexpr size_t longest_escape = 6;
  return set_expression(name, describe(Text(std::string(text)), longest_escape * text.size() + 2));
}

Program& Program::append(std::string_view blocks) {
  appended_ += fmt::format("\n{}", blocks);
  return *this;
}

Program& Program::take_batches_from_host() {
  host_batches_ = true;
  return *this;
}

Plan Program::plan(const Options& options) const {
  return Supervised<Compilation>(start_supervisor(), *this, checked(options))
      .call([](const Compilation& compilation) { return compilation.plan(); });
}

Plan Program::check(const Options& options) const {
  return Supervised<Compilation>(start_supervisor(), *this, checked(options))
      .call([](Compilation& compilation) {
        compilation.check();
        return compilation.plan();
      });
}

Plan Program::check_data(const Options& options) const {
  return Supervised<Compilation>(start_supervisor(), *this, checked(options))
      .call([](Compilation& compilation) {
        compilation.check();
        compilation.check_data();
        return compilation.plan();
      });
}

}  // namespace ppl::api
