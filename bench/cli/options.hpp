// Options that several commands share.
#pragma once

#include <CLI/CLI.hpp>

#include <charconv>
#include <filesystem>
#include <memory>

#include "io/terminal.hpp"
#include "io/weight_source.hpp"
#include "runtime/system/environment.hpp"

namespace jitbench {

inline constexpr std::uint64_t kLargestSize = std::uint64_t{1}
                                              << 31;  // a product of two cannot overflow
inline constexpr std::uint64_t kMostThreads = 512;    // ggml's limit
inline constexpr std::uint64_t kMostRounds = 10000;

// Stricter than CLI11, which reads 010 as octal and wraps -1 around.
inline CLI::Validator number_in(std::uint64_t least, std::uint64_t most) {
  const auto check = [=](std::string& text) {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || *end != '\0' || value < least || value > most) {
      return fmt::format("'{}' is not a whole number from {} to {}", text, least, most);
    }
    text = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

template <class Target>
CLI::Option* add_number(CLI::App& app, const char* flag, Target& target, std::uint64_t least,
                        std::uint64_t most, const char* help) {
  return app.add_option(flag, target, help)->transform(number_in(least, most))->type_name("INT");
}

template <class Target, class Values>
CLI::Option* add_choice(CLI::App& app, const char* flag, Target& target, const Values& values,
                        const char* help) {
  std::string names;
  for (const auto value : values) names += (names.empty() ? "" : "|") + name_of(value);
  const auto to_number = [=](std::string& text) {
    for (const auto value : values) {
      if (!qj::equal_ignoring_case(name_of(value), text)) continue;
      text = std::to_string(static_cast<int>(value));
      return std::string();
    }
    return fmt::format("'{}' is not one of {}", text, names);
  };
  return app.add_option(flag, target, help)->transform({to_number, ""})->type_name(names);
}

// One argument each time it is given, so that it cannot swallow a file name.
inline CLI::Option* repeatable(CLI::Option* option) { return option->allow_extra_args(false); }

inline CLI::Option* comma_list(CLI::Option* option) { return repeatable(option)->delimiter(','); }

template <class Target>
CLI::Option* add_format(CLI::App& app, Target& target, const char* flag = "--format") {
  return app.add_option(flag, target, "A format's name, or the path of its descriptor")
      ->type_name("NAME_OR_TOML");
}

template <class Target>
CLI::Option* add_n(CLI::App& app, Target& target) {
  return add_number(app, "--n", target, 1, kLargestSize, "Outputs: the rows of W");
}

template <class Target>
CLI::Option* add_k(CLI::App& app, Target& target) {
  return add_number(app, "--k", target, 1, kLargestSize, "Inputs: the columns of W");
}

template <class Target>
CLI::Option* add_mode(CLI::App& app, Target& target) {
  return add_choice(app, "--act", target, kAllModes,
                    "Activations: exact (f32, the default), or rounded");
}

inline void add_isa(CLI::App& app, Isa& isa) {
  add_choice(app, "--isa", isa, all_isas(), "Use this instruction set, not the CPU's best");
}

inline void add_threads(CLI::App& app, std::uint64_t& threads) {
  add_number(app, "--threads", threads, 0, kMostThreads,
             "Threads; 0, the default, means all that are allowed");
}

inline void add_context(CLI::App& app, quantjit::ContextOptions& context) {
  add_isa(app, context.isa);
  add_threads(app, context.threads);
}

inline CLI::Option* add_types(CLI::App& app, ModelSource& model) {
  return repeatable(
             app.add_option("--type", model.types, "What a GGUF type id means in this model"))
      ->type_name("ID=FORMAT");
}

inline CLI::Option* add_model(CLI::App& app, ModelSource& model) {
  CLI::Option* path =
      app.add_option("model", model.path, "A GGUF file, or the folder of a safetensors checkpoint")
          ->type_name("MODEL");
  add_types(app, model)->needs(path);
  return path;
}

inline void add_weights(CLI::App& app, WeightSource& source) {
  app.add_option("weights", source.file.path,
                 "MODEL.gguf or a checkpoint's folder with --tensor, or raw blocks with --format, "
                 "--n, --k and --order")
      ->required()
      ->type_name("FILE");
  CLI::Option* tensor =
      app.add_option("--tensor", source.tensor, "A tensor of the model")->type_name("NAME");
  add_number(app, "--expert", source.expert, 0, kLargestSize, "One matrix of a 3-D tensor")
      ->needs(tensor);
  add_types(app, source.file)->needs(tensor);
  add_format(app, source.format)->excludes(tensor);
  add_n(app, source.n)->excludes(tensor);
  add_k(app, source.k)->excludes(tensor);
  add_choice(app, "--order", source.order, kAllOrders, "The file's block order")->excludes(tensor);
}

inline void add_npy(CLI::App& app, const char* flag, std::filesystem::path& path,
                    const char* help) {
  app.add_option(flag, path, help)->required()->type_name("FILE.npy");
}

// `Options` has overloads of add_options and run.
template <class Options>
void add_command(CLI::App& app, const char* name, const char* description) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand(name, description);
  add_options(*command, *options);
  command->callback([&app, name, options] {
    // They belong to the default command, and would otherwise be ignored.
    if (!app.parse_order().empty()) fail("the command '{}' must come before its arguments", name);
    run(*options);
  });
}

void add_authoring_commands(CLI::App& app);
void add_matmul_commands(CLI::App& app);
void add_timing_commands(CLI::App& app);

}  // namespace jitbench
