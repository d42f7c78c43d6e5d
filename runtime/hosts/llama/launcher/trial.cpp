#include "launcher/trial.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "attach/entry.h"
#include "backend/names.hpp"
#include "launcher/programs.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/process.hpp"

namespace quantjit::llama {
namespace {

namespace fs = std::filesystem;

// The rest of the last line that starts so.
std::string line_after(const std::string& text, std::string_view start) {
  std::string rest;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.size() > start.size() && line.starts_with(start)) rest = line.substr(start.size());
  }
  return rest;
}

// With these a program loads its back ends, and can then do nothing but fail.
Command harmless_arguments(const fs::path& program) {
  const std::string name = program.filename().string();
  const std::string no_model = program.string();  // some first see whether their files exist
  if (name.starts_with("whisper-cli")) return {"-m", no_model, "-f", no_model};
  // One that loads no back ends gets as far as listening, and must not take a real server's port.
  if (name.starts_with("llama-server"))
    return {"-m", no_model, "--offline", "--host", "127.0.0.1", "--port", "0"};
  for (const char* start : {"llama", "whisper", "ggml-", "rpc-server"}) {
    if (name.starts_with(start)) return {"-m", no_model};
  }
  throw std::runtime_error(
      fmt::format("'{}' is none of llama.cpp's programs; name its llama-server, or add the "
                  "arguments with which it loads a model",
                  program.string()));
}

std::string explain_silence(const qj::ProgramRun& run, const std::string& program) {
  const std::string last_line = line_after(run.errors, "");
  return fmt::format(
      "it {} without loading a back end{}{}\n"
      "If it never loads any, {}use a llama.cpp that does, such as an official "
      "release or a build with -DGGML_BACKEND_DL=ON",
      run.failure.empty() ? "ended" : run.failure,
      last_line.empty() ? "" : ". Its last line was: ", last_line,
      kHasHook ? fmt::format("start it as `quantjit-run {}`, or ", qj::for_shell(program)) : "");
}

}  // namespace

Trial try_program(Command command) {
  fs::path program = qj::find_program(command[0]);
  if (!fs::is_regular_file(program))
    throw std::runtime_error(fmt::format("there is no program '{}'; give its path", command[0]));
  if (!program.has_parent_path()) program = qj::resolved(program);
  if (fs::path server = server_behind(program); !server.empty()) {
    program = std::move(server);
    command.resize(1);
  }
  Trial trial = {.program = command[0] = program.string()};
  if (const std::string objection = objection_to(program); !objection.empty()) {
    trial.problem = "it " + objection;
    return trial;
  }
  if (command.size() == 1)
    std::ranges::move(harmless_arguments(program), std::back_inserter(command));

  // An installed back end answers first. This one answers otherwise.
  qj::set_variable(kBackendPathVariable, own_file(QUANTJIT_BACKEND_FILE).string());
  qj::set_variable(QUANTJIT_TRIAL_VARIABLE, "1");
  qj::set_variable(QUANTJIT_REQUIRE_VARIABLE, "0");
  qj::set_variable(QUANTJIT_INSTALLED_VARIABLE, "1");
  const qj::ProgramRun run = qj::run_program(command);

  const fs::path backend = line_after(run.errors, QUANTJIT_TRIAL_BACKEND);
  const fs::path cpu = line_after(run.errors, QUANTJIT_TRIAL_CPU);
  trial.is_installed = backend.filename() == kInstalledBackend;
  trial.folder = trial.is_installed ? backend : !cpu.empty() ? cpu : qj::resolved(program);
  trial.folder = trial.folder.parent_path();
  trial.attachment = line_after(run.errors, "quantjit: attached ");
  trial.problem = line_after(run.errors, "quantjit: not attached, because ");
  if (trial.problem.empty() && trial.attachment.empty())
    trial.problem = explain_silence(run, trial.program);
  return trial;
}

}  // namespace quantjit::llama
