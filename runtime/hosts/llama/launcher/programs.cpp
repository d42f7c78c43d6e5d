#include "launcher/programs.hpp"

#include <fmt/format.h>

#include <fstream>
#include <stdexcept>
#include <string_view>

#include "runtime/system/paths.hpp"
#include "runtime/system/process.hpp"

namespace quantjit::llama {
namespace {

namespace fs = std::filesystem;

bool holds(const fs::path& program, std::string_view mark) {
  std::ifstream file(program, std::ios::binary);
  std::string window(mark.size() + (1 << 20), ' ');
  while (file.read(&window[mark.size()], std::ssize(window) - std::ssize(mark)).gcount() > 0) {
    if (window.find(mark) != std::string::npos) return true;
    window.replace(0, mark.size(), window, window.size() - mark.size());
  }
  return false;
}

bool is_ollama(const fs::path& program) { return holds(program, "github.com/ollama/ollama/"); }

}  // namespace

fs::path own_file(const char* name) {
  const fs::path folder = qj::own_program().parent_path();
  for (const fs::path& file : {folder / name, folder / QUANTJIT_INSTALLED_FOLDER / name}) {
    if (fs::exists(file)) return file.lexically_normal();
  }
  throw std::runtime_error(
      fmt::format("{} is not in '{}'; build or install quantjit again", name,
                  (folder / QUANTJIT_INSTALLED_FOLDER).lexically_normal().string()));
}

fs::path program_file(fs::path name) { return name += QUANTJIT_PROGRAM_SUFFIX; }

std::string objection_to(const fs::path& program) {
  // The name of one of ggml's own buffer types lies in a program only if ggml does.
  if (!holds(program, {"CPU_Mapped", sizeof "CPU_Mapped"})) return {};
  return std::string("has ggml linked in statically; ") +
         (is_ollama(program)
              ? "upgrade Ollama to 0.30 or later, or give the file that `ollama show --modelfile "
                "MODEL` names to `quantjit-run llama-server -m`"
              : "if you build it yourself, add -DBUILD_SHARED_LIBS=ON, and otherwise run its model "
                "with `quantjit-run llama-server`");
}

fs::path server_behind(const fs::path& program) {
  if (!is_ollama(program)) return {};
  const fs::path folder = qj::resolved(program).parent_path();
  for (const fs::path& root : {folder, folder.parent_path()}) {
    fs::path server = program_file(root / "lib" / "ollama" / "llama-server");
    if (fs::exists(server)) return server;
  }
  return {};
}

}  // namespace quantjit::llama
