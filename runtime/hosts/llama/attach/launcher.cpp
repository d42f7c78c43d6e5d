// quantjit-run: becomes the given program, with the plug-in's hook preloaded.
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "attach/entry.h"
#include "runtime/system/libraries.hpp"
#include "runtime/system/process.hpp"

namespace {

namespace fs = std::filesystem;

// As in env(1).
constexpr int kOwnFailure = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

constexpr const char* kUsage = R"(usage: quantjit-run PROGRAM [ARGUMENT...]

Runs a program of llama.cpp or whisper.cpp, or Python with llama-cpp-python, on quantjit's kernels:
  quantjit-run llama-server -m model.gguf

  QUANTJIT_ACT=MODE      activations: auto, the fastest (the default); i8, as in ggml;
                         i16, nearly exact; f32, exact
  QUANTJIT_PROFILE=FILE  a profile from `jitbench tune`
  QUANTJIT_ISA=NAME      use at most this instruction set
  QUANTJIT_PREPACK=0|1   serve all weights in place, or copy all; by default it copies what pays
  QUANTJIT_ATTENTION=0   leave attention to ggml
  QUANTJIT_AMX=0         take the weights that ggml's AMX kernels would
  QUANTJIT_VERBOSE=1     list the kernels, and at the end what was served and declined
)";

fs::path find_hook() {
  const fs::path folder = qj::own_program().parent_path();
  for (const fs::path& hook :
       {folder / QUANTJIT_HOOK_FILE, folder / QUANTJIT_INSTALLED_FOLDER / QUANTJIT_HOOK_FILE}) {
    if (fs::exists(hook)) return hook.lexically_normal();
  }
  throw std::runtime_error(
      fmt::format("{} is not in '{}'; build or install quantjit again", QUANTJIT_HOOK_FILE,
                  (folder / QUANTJIT_INSTALLED_FOLDER).lexically_normal().string()));
}

bool holds(const fs::path& program, std::string_view mark) {
  std::ifstream file(program, std::ios::binary);
  std::string window(mark.size() + (1 << 20), ' ');
  while (file.read(&window[mark.size()], std::ssize(window) - std::ssize(mark)).gcount() > 0) {
    if (window.find(mark) != std::string::npos) return true;
    window.replace(0, mark.size(), window, window.size() - mark.size());
  }
  return false;
}

// The name of one of ggml's own buffer types lies in a program only if ggml does.
bool holds_ggml(const fs::path& program) {
  return holds(program, {"CPU_Mapped", sizeof "CPU_Mapped"});
}

const char* advice_for_static(const fs::path& program) {
  if (holds(program, "github.com/ollama/ollama/")) {
    return "no setting of Ollama changes that, so give the file that `ollama show --modelfile "
           "MODEL` names to `quantjit-run llama-server -m`";
  }
  return "if you build it yourself, add -DBUILD_SHARED_LIBS=ON, and otherwise run its model with "
         "`quantjit-run llama-server`";
}

void preload_hook() {
  qj::preload(find_hook());
  qj::set_variable(QUANTJIT_LAUNCHED_VARIABLE, std::to_string(qj::process_id()));
  if (const std::string mark = qj::open_lasting_file(QUANTJIT_MARK_NAME); !mark.empty())
    qj::set_variable(QUANTJIT_MARK_VARIABLE, mark);
}

int run(char** arguments) {
  const std::string_view first = *arguments != nullptr ? *arguments : "";
  if (first == "-h" || first == "--help" || first == "--version") {
    fmt::print("{}", first == "--version" ? "quantjit-run " QUANTJIT_VERSION "\n" : kUsage);
    return EXIT_SUCCESS;
  }
  if (first == "--") ++arguments;
  if (*arguments == nullptr || (first != "--" && first.starts_with('-'))) {
    fmt::print(stderr, "quantjit-run: name the program first\n{}", kUsage);
    return kOwnFailure;
  }
  if (const fs::path program = qj::find_program(*arguments); holds_ggml(program)) {
    fmt::print(stderr, "quantjit: not attached, because {} has ggml linked in statically; {}\n",
               *arguments, advice_for_static(program));
  } else {
    preload_hook();
  }
  const std::error_code error = qj::become_program(arguments);
  fmt::print(stderr, "quantjit-run: cannot run '{}': {}; give the path of a program\n", *arguments,
             error.message());
  return error == std::errc::no_such_file_or_directory ? kNotFound : kCannotRun;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  try {
    return run(arguments + 1);
  } catch (const std::exception& error) {
    fmt::print(stderr, "quantjit-run: {}\n", error.what());
    return kOwnFailure;
  }
}
