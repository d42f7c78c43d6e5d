// quantjit-run: becomes the given program, with the plug-in's hook preloaded.
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "attach/entry.h"

namespace {

namespace fs = std::filesystem;

// As in env(1).
constexpr int kOwnFailure = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

constexpr const char* kUsage = R"(usage: quantjit-run PROGRAM [ARGUMENT...]

Runs a program of llama.cpp or whisper.cpp, or Python with llama-cpp-python, on quantjit's kernels:
  quantjit-run llama-server -m model.gguf

  QUANTJIT_ACT=MODE      activations: i8, as in ggml (the default); i16, nearly exact;
                         f32, exact; bf16, for the prompts of F16 models
  QUANTJIT_PROFILE=FILE  a profile from `jitbench tune`
  QUANTJIT_ISA=NAME      use at most this instruction set
  QUANTJIT_PREPACK=0|1   serve all weights in place, or copy all; by default it copies what pays
  QUANTJIT_ATTENTION=0   leave attention to ggml
  QUANTJIT_AMX=0         take the weights that ggml's AMX kernels would
  QUANTJIT_VERBOSE=1     list the kernels, and at the end what was served and declined
)";

fs::path find_hook() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const fs::path& hook :
       {folder / QUANTJIT_HOOK_FILE, folder / QUANTJIT_INSTALLED_FOLDER / QUANTJIT_HOOK_FILE}) {
    if (fs::exists(hook)) return hook.lexically_normal();
  }
  throw std::runtime_error(
      fmt::format("{} is not in '{}'; build or install quantjit again", QUANTJIT_HOOK_FILE,
                  (folder / QUANTJIT_INSTALLED_FOLDER).lexically_normal().string()));
}

fs::path find_program(const std::string& name) {
  const char* variable = std::getenv("PATH");
  if (variable == nullptr || name.find('/') != std::string::npos) return name;
  std::istringstream folders(variable);
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path path = fs::path(folder) / name;
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return name;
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

void append(const char* variable, const std::string& entry) {
  const char* before = std::getenv(variable);
  setenv(
      variable,
      (before != nullptr && *before != '\0' ? fmt::format("{}:{}", before, entry) : entry).c_str(),
      1);
}

void preload(const fs::path& hook) {
  if (hook.string().find_first_of(":;") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("'{}' cannot be preloaded; move it to a path without : or ;", hook.string()));
  }
  // LD_PRELOAD is split at spaces too, but LD_LIBRARY_PATH is not.
  const bool has_space = hook.string().find(' ') != std::string::npos;
  if (has_space) append("LD_LIBRARY_PATH", hook.parent_path());
  append("LD_PRELOAD", has_space ? hook.filename() : hook);
  setenv(QUANTJIT_LAUNCHED_VARIABLE, std::to_string(getpid()).c_str(), 1);
  // A closed standard stream must stay closed.
  if (const int mark = memfd_create(QUANTJIT_MARK_NAME, 0); mark > STDERR_FILENO) {
    setenv(QUANTJIT_MARK_VARIABLE, fmt::format("/proc/{}/fd/{}", getpid(), mark).c_str(), 1);
  } else {
    close(mark);
  }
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
  if (const fs::path program = find_program(*arguments); holds_ggml(program)) {
    fmt::print(stderr, "quantjit: not attached, because {} has ggml linked in statically; {}\n",
               *arguments, advice_for_static(program));
  } else {
    preload(find_hook());
  }
  execvp(*arguments, arguments);
  const int error = errno;
  fmt::print(stderr, "quantjit-run: cannot run '{}': {}; give the path of a program\n", *arguments,
             std::strerror(error));
  return error == ENOENT ? kNotFound : kCannotRun;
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
