#include "io/temporary_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <random>

namespace jitbench {
namespace {

constexpr const char* kOpenFiles = "/proc/self/fd";
// By default these are ignored, or only stop the process.
constexpr std::array kHarmlessSignals = {SIGCHLD, SIGCONT, SIGURG, SIGWINCH,
                                         SIGTSTP, SIGTTIN, SIGTTOU};

// Static, since a handler on another thread may still read it when its owner is gone.
std::array<char, PATH_MAX> doomed_name;
std::atomic<bool> is_name_doomed = false;

void remove_and_end(int number) {
  if (is_name_doomed) unlink(doomed_name.data());
  std::signal(number, SIG_DFL);
  std::raise(number);
}

// A signal that is ignored, as under nohup, or that has a handler, stays so.
void catch_fatal_signals() {
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action = {};
    if (std::ranges::count(kHarmlessSignals, number) == 0 &&
        sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
      std::signal(number, remove_and_end);
    }
  }
}

}  // namespace

TemporaryFile::TemporaryFile(const std::filesystem::path& folder)
    : name_((folder.empty() ? "." : folder) /
            fmt::format(".jitbench-{:08x}.part", std::random_device()())) {
  doomed_name.fill('\0');
  name_.native().copy(doomed_name.data(), doomed_name.size() - 1);
  is_name_doomed = true;
  catch_fatal_signals();
}

TemporaryFile::~TemporaryFile() {
  unlink(name_.c_str());
  is_name_doomed = false;
}

// A file without a name vanishes even on SIGKILL, but some file systems, such as NFS, have none.
std::FILE* TemporaryFile::open() {
  const int file = access(kOpenFiles, X_OK) == 0
                       ? ::open(name_.parent_path().c_str(), O_TMPFILE | O_WRONLY, 0666)
                       : -1;
  is_unnamed_ = file >= 0;
  return is_unnamed_ ? fdopen(file, "wb") : std::fopen(name_.c_str(), "wbx");
}

// A link cannot replace a file, so it takes the temporary name first.
bool TemporaryFile::move_to(const std::filesystem::path& target, std::FILE* stream) const {
  const std::string link = fmt::format("{}/{}", kOpenFiles, fileno(stream));
  return (!is_unnamed_ ||
          linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) == 0) &&
         std::rename(name_.c_str(), target.c_str()) == 0;
}

}  // namespace jitbench
