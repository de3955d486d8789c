// Kinds of flag that several commands have.
#pragma once

#include <map>
#include <string>

#include <CLI/CLI.hpp>

#include "client/cli/commands.h"
#include "core/base/text.h"

namespace graphkiln::cli {

inline CLI::Validator Utf8() {
  return {[](const std::string& text) { return IsUtf8(text) ? "" : "the value is not UTF-8"; }, ""};
}

inline void AddText(CLI::App& app, const std::string& flag, std::string* field, const std::string& help) {
  app.add_option(flag, *field, help)->check(Utf8())->type_name("NAME");
}

// Sizes may have a unit, as in 64MiB.
CLI::Option* AddSize(CLI::App& app, const std::string& flag, auto& size, const std::string& help) {
  return app.add_option(flag, size, help)
      ->transform(CLI::AsSizeValue(true).description(""))
      ->transform([](const std::string& text) {  // Runs before the one above.
        if (text.starts_with('-')) throw CLI::ValidationError("a size cannot be negative");
        return text;
      })
      ->type_name("SIZE");
}

CLI::Option* AddCount(CLI::App& app, const std::string& flag, auto& count, int most,
                      const std::string& help) {
  return app.add_option(flag, count, help)
      ->check(CLI::Range(1, most).description(""))
      ->type_name("N")
      ->capture_default_str();
}

inline CLI::Option* AddSeconds(CLI::App& app, const std::string& flag, std::chrono::seconds& time, int least,
                               const std::string& help) {
  return app
      .add_option_function<int>(
          flag, [&time](int seconds) { time = std::chrono::seconds(seconds); }, help)
      ->check(CLI::Range(least, 1'000'000).description(""))
      ->type_name("SECONDS")
      ->default_str(std::to_string(time.count()));
}

// `take` gets the value whose name was given, in any letter case.
template <typename Value>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, const std::map<std::string, Value>& choices,
                       auto take, const std::string& help) {
  return app
      .add_option_function<std::string>(
          flag, [=](const std::string& name) { take(choices.at(name)); }, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case))
      ->type_name("");
}

inline CLI::Option* AddFile(CLI::App& app, const std::string& flag, std::string& path,
                            const std::string& help) {
  return app.add_option(flag, path, help)->type_name("FILE");
}

// "--cache-dir" and "GRAPHKILN_" give "GRAPHKILN_CACHE_DIR".
inline void ReadFromEnvironment(CLI::Option& option, const std::string& prefix) {
  std::string name = option.get_single_name();
  for (char& c : name) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  option.envname(prefix + name);
}

// All that decides a compile's result.
void AddCompileOptions(CLI::App& app, v1::CompileOptions& options, client::FileOptions& file_options);

// How an ONNX output is written, and checked.
void AddOutputFlags(CLI::App& app, CompileCommand& command);

// Each also comes from the environment, or else from a config file.
void AddFlags(CLI::App& app, ServeCommand& command);

}  // namespace graphkiln::cli
