#include "runtime/system/signals.hpp"

#include <mutex>

#include "runtime/system/windows/win32.hpp"

namespace qj {
namespace {

std::mutex doomed_mutex;
std::filesystem::path doomed_name;

// Windows calls it on a new thread for Ctrl-C, Ctrl-Break and a closed console.
BOOL WINAPI remove_and_pass_on(DWORD /*event*/) {
  const std::scoped_lock lock(doomed_mutex);
  DeleteFileW(doomed_name.c_str());
  return FALSE;
}

}  // namespace

// No thread is ever interrupted here.
Guard hold_signals() { return nullptr; }

Guard remove_on_signal(const std::filesystem::path& file) {
  {
    const std::scoped_lock lock(doomed_mutex);
    doomed_name = file;
  }
  SetConsoleCtrlHandler(remove_and_pass_on, TRUE);
  return {nullptr, [](const void*) { SetConsoleCtrlHandler(remove_and_pass_on, FALSE); }};
}

}  // namespace qj
