#include "runtime/system/process.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <cerrno>
#include <cstdlib>
#include <sstream>
#include "runtime/system/linux/errors.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

}  // namespace

long process_id() { return getpid(); }

fs::path own_program() { return fs::read_symlink("/proc/self/exe"); }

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

std::vector<fs::path> open_files() {
  std::error_code ignored;
  return {fs::directory_iterator("/proc/self/fd", ignored), fs::directory_iterator()};
}

bool stdout_is_terminal() { return isatty(STDOUT_FILENO) != 0; }

void set_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

std::string open_lasting_file(const char* name) {
  const int file = memfd_create(name, 0);
  if (file > STDERR_FILENO) return fmt::format("/proc/{}/fd/{}", getpid(), file);
  close(file);  // a closed standard stream must stay closed
  return {};
}

std::error_code become_program(char** arguments) {
  execvp(*arguments, arguments);
  return {errno, std::generic_category()};
}

bool holds_in_child(const std::function<bool()>& question) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core_dump{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_dump);
    close(STDERR_FILENO);
    _exit(question() ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  int status = 0;
  check_call(child > 0 && waitpid(child, &status, 0) == child, "cannot start a child process");
  return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS;
}

}  // namespace qj
