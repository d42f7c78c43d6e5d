#include "runtime/system/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include "runtime/system/environment.hpp"
#include "runtime/system/linux/errors.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

// Unlike a pipe, it never makes its writer wait.
class CapturedStream {
 public:
  CapturedStream() : file_(memfd_create("captured", MFD_CLOEXEC)) { check_call(file_ >= 0); }
  CapturedStream(const CapturedStream&) = delete;
  CapturedStream& operator=(const CapturedStream&) = delete;
  ~CapturedStream() { close(file_); }

  int file() const { return file_; }
  std::string text() const {
    std::string text(lseek(file_, 0, SEEK_END), '\0');
    check_call(pread(file_, text.data(), text.size(), 0) == std::ssize(text));
    return text;
  }

 private:
  int file_;
};

std::string failure_of(int status) {
  if (WIFSIGNALED(status)) return fmt::format("crashed ({})", strsignal(WTERMSIG(status)));
  return status == 0 ? "" : fmt::format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace

long process_id() { return getpid(); }

bool other_threads_are_gone() { return false; }

fs::path own_program() { return fs::read_symlink("/proc/self/exe"); }

std::vector<std::string> own_arguments() {
  std::vector<std::string> arguments;
  std::ifstream list("/proc/self/cmdline");
  for (std::string argument; std::getline(list, argument, '\0');) arguments.push_back(argument);
  return arguments;
}

const char kListSeparator = ':';

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  for (const std::string& folder : folders_in_variable("PATH")) {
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

Guard set_up_standard_streams() { return nullptr; }

void set_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

std::string open_lasting_file(const char* name) {
  const int file = memfd_create(name, 0);
  if (file > STDERR_FILENO) return fmt::format("/proc/{}/fd/{}", getpid(), file);
  close(file);  // a closed standard stream must stay closed
  return {};
}

std::string for_shell(const std::string& text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  const bool is_plain = std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("./_-+").find(static_cast<char>(c)) != std::string_view::npos;
  });
  return is_plain ? text : quoted + "'";
}

std::error_code become_program(char** arguments, int (* /*epilogue*/)(int)) {
  execvp(*arguments, arguments);
  return {errno, std::generic_category()};
}

ProgramRun run_program(std::vector<std::string> arguments) {
  std::vector<char*> pointers(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  const CapturedStream output;
  const CapturedStream errors;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.file(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.file(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments.at(0).c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + arguments[0]);
  int status = 0;
  while (waitpid(child, &status, 0) != child) check_call(errno == EINTR);
  return {failure_of(status), output.text(), errors.text()};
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
