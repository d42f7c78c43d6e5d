// quantjit-run: starts a program with the plug-in, or installs that beside the program.
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "attach/entry.h"
#include "backend/names.hpp"
#include "launcher/installation.hpp"
#include "launcher/programs.hpp"
#include "runtime/system/environment.hpp"
#include "runtime/system/libraries.hpp"
#include "runtime/system/process.hpp"

namespace quantjit::llama {
namespace {

// As in env(1).
constexpr int kOwnFailure = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

constexpr const char* kUsage = R"(usage: quantjit-run PROGRAM [ARGUMENT...]
       quantjit-run --install FOLDER [PROGRAM [ARGUMENT...]]
       quantjit-run --remove FOLDER
       quantjit-run --check PROGRAM [ARGUMENT...]

Runs a program of llama.cpp or whisper.cpp, or Python with llama-cpp-python, on quantjit's kernels:
  quantjit-run llama-server -m model.gguf

  --install  puts the plug-in beside the back ends of a llama.cpp, which is then served however
             it starts. It tries PROGRAM, or one that it finds, and on a failure changes nothing
  --remove   takes the plug-in out again
  --check    says whether PROGRAM would be served without quantjit-run, and why not

  QUANTJIT_ACT=MODE      activations: auto, the fastest (the default); i8, as in ggml;
                         i16, nearly exact; f32, exact
  QUANTJIT_PROFILE=FILE  a profile from `jitbench tune`
  QUANTJIT_ISA=NAME      use at most this instruction set
  QUANTJIT_PREPACK=0|1   serve all weights in place, or copy all; by default it copies what pays
  QUANTJIT_TYPES=ID=NAME what a type id that llama.cpp lacks means
  QUANTJIT_REQUIRE=1     fail if the plug-in cannot serve
  QUANTJIT_CHECK=1       compare every result with ggml's own; slow
  QUANTJIT_FUSE=0        serve single nodes only
  QUANTJIT_ATTENTION=0   leave attention to ggml
  QUANTJIT_AMX=0         take the weights that ggml's AMX kernels would
  QUANTJIT_INSTALLED=0   ignore a plug-in that --install put there
  QUANTJIT_VERBOSE=1     list the kernels, and at the end what was served and declined
)";

void preload_hook() {
  qj::preload(own_file(QUANTJIT_HOOK_FILE));
  qj::set_variable(QUANTJIT_LAUNCHED_VARIABLE, std::to_string(qj::process_id()));
  if (const std::string mark = qj::open_lasting_file(QUANTJIT_MARK_NAME); !mark.empty())
    qj::set_variable(QUANTJIT_MARK_VARIABLE, mark);
}

// Without the hook, only ggml can bring the plug-in in.
void offer_backend() {
  const std::filesystem::path sign = std::filesystem::temp_directory_path() /
                                     fmt::format("quantjit-run-{}.sign", qj::process_id());
  std::filesystem::remove(sign);
  qj::set_variable(QUANTJIT_SIGN_VARIABLE, sign.string());
  const std::filesystem::path named = qj::environment_variable(kBackendPathVariable);
  if (named.empty() || named.filename() == QUANTJIT_BACKEND_FILE)
    return qj::set_variable(kBackendPathVariable, own_file(QUANTJIT_BACKEND_FILE).string());
  fmt::print(stderr,
             "quantjit: {} is taken, so only an installed plug-in can attach; see --install\n",
             kBackendPathVariable);
}

// A program that fails has not missed the plug-in.
int explain_absence(int status) {
  const std::string sign = qj::environment_variable(QUANTJIT_SIGN_VARIABLE);
  std::error_code ignored;
  if (sign.empty() || std::filesystem::remove(sign, ignored) || status != 0) return status;
  fmt::print(stderr,
             "quantjit: never attached, because the program did not load it among ggml's back "
             "ends; `quantjit-run --check PROGRAM` says more\n");
  if (!qj::switched_on(QUANTJIT_REQUIRE_VARIABLE)) return status;
  fmt::print(stderr, "quantjit: " QUANTJIT_REQUIRE_MESSAGE "\n");
  return EXIT_FAILURE;
}

int manage(std::string_view option, char** arguments) {
  Command rest;
  for (; *arguments != nullptr; ++arguments) rest.emplace_back(*arguments);
  if (rest.empty() || (option == "--remove" && rest.size() > 1)) {
    fmt::print(stderr, "quantjit-run: {} needs one {}\n{}", option,
               option == "--check" ? "program" : "folder", kUsage);
    return kOwnFailure;
  }
  if (option == "--check") return check(rest) ? EXIT_SUCCESS : EXIT_FAILURE;
  if (option == "--install") install(rest[0], {rest.begin() + 1, rest.end()});
  if (option == "--remove") uninstall(rest[0]);
  return EXIT_SUCCESS;
}

int run(char** arguments, qj::Guard& streams) {
  const std::string_view first = *arguments != nullptr ? *arguments : "";
  if (first == "-h" || first == "--help" || first == "--version") {
    fmt::print("{}", first == "--version" ? "quantjit-run " QUANTJIT_VERSION "\n" : kUsage);
    return EXIT_SUCCESS;
  }
  if (first == "--install" || first == "--remove" || first == "--check")
    return manage(first, arguments + 1);
  if (first == "--") ++arguments;
  if (*arguments == nullptr || (first != "--" && first.starts_with('-'))) {
    fmt::print(stderr, "quantjit-run: name the program first\n{}", kUsage);
    return kOwnFailure;
  }
  if (const std::string objection = objection_to(qj::find_program(*arguments));
      !objection.empty()) {
    fmt::print(stderr, "quantjit: not attached, because {} {}\n", *arguments, objection);
  } else if (kHasHook) {
    preload_hook();
  } else {
    offer_backend();
  }
  streams.reset();  // the program gets the console as it was
  const std::error_code error = qj::become_program(arguments, explain_absence);
  fmt::print(stderr, "quantjit-run: cannot run '{}': {}; give the path of a program\n", *arguments,
             error.message());
  return error == std::errc::no_such_file_or_directory ? kNotFound : kCannotRun;
}

}  // namespace
}  // namespace quantjit::llama

int main(int /*count*/, char** arguments) {
  qj::Guard streams = qj::set_up_standard_streams();
  try {
    return quantjit::llama::run(arguments + 1, streams);
  } catch (const std::exception& error) {
    fmt::print(stderr, "quantjit-run: {}\n", error.what());
    return quantjit::llama::kOwnFailure;
  }
}
