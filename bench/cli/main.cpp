// The command line of jitbench.
#include <cstdlib>
#include <new>

#include "cli/commands/commands.hpp"
#include "cli/options.hpp"
#include "io/terminal.hpp"
#include "runtime/system/process.hpp"

namespace jitbench {
namespace {

constexpr int kUsageError = 2;

int parse_and_run(int argc, char** argv) {
  CLI::App app(
      "Checks and times quantjit's kernels for y = x * W^T. Without a command, it says whether\n"
      "this CPU is supported and how fast it is, for a model or for built-in weights.",
      "jitbench");
  app.set_version_flag("--version", fmt::format("jitbench {}", qj_version()));
  app.require_subcommand(0, 1);
  OverviewOptions overview;
  add_model(app, overview.model);
  add_context(app, overview.context);
  app.add_flag("--details", overview.details,
               "Also list the kernels, and raw speeds in both modes");
  add_matmul_commands(app);
  add_timing_commands(app);
  add_authoring_commands(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    note(fmt::format("error: {}\nRun with --help for the commands and options.", error.what()));
    return kUsageError;
  }
  if (app.get_subcommands().empty()) run(overview);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace jitbench

int main(int argc, char** argv) {
  constexpr const char* kOutOfMemory = "error: out of memory; try a smaller shape or batch";
  const qj::Guard streams = qj::set_up_standard_streams();
  try {
    return jitbench::parse_and_run(argc, argv);
  } catch (const std::bad_alloc&) {
    jitbench::note(kOutOfMemory);
  } catch (const std::length_error&) {
    jitbench::note(kOutOfMemory);
  } catch (const std::exception& error) {
    jitbench::note(fmt::format("error: {}", error.what()));
  }
  return EXIT_FAILURE;
}
