#include "runtime/system/signals.hpp"

#include <unistd.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>

namespace qj {
namespace {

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

Guard hold_signals() {
  sigset_t held;
  sigfillset(&held);
  for (const int own : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGPROF})
    sigdelset(&held, own);
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &held, &before);
  return {nullptr, [before](const void*) { pthread_sigmask(SIG_SETMASK, &before, nullptr); }};
}

Guard remove_on_signal(const std::filesystem::path& file) {
  doomed_name.fill('\0');
  file.native().copy(doomed_name.data(), doomed_name.size() - 1);
  is_name_doomed = true;
  catch_fatal_signals();
  return {nullptr, [](const void*) { is_name_doomed = false; }};
}

}  // namespace qj
