#include "runtime/system/process.hpp"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "runtime/system/environment.hpp"
#include "runtime/system/libraries.hpp"
#include "runtime/system/windows/opening.hpp"

// Documented, but in none of MinGW's headers.
extern "C" BOOLEAN NTAPI RtlDllShutdownInProgress();
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" _invalid_parameter_handler _set_thread_local_invalid_parameter_handler(
    _invalid_parameter_handler);

namespace qj {
namespace {

namespace fs = std::filesystem;

// The thread that stands in for a child process.
std::atomic<DWORD> expendable_thread = 0;

void end_if_expendable() {
  if (GetCurrentThreadId() == expendable_thread) ExitThread(EXIT_FAILURE);
}

LONG WINAPI end_on_fault(EXCEPTION_POINTERS* fault) {
  constexpr DWORD kSystemsErrors = 0xC;  // the top bits of their codes
  if (fault->ExceptionRecord->ExceptionCode >> 28 == kSystemsErrors) end_if_expendable();
  return EXCEPTION_CONTINUE_SEARCH;
}

DWORD WINAPI ask(void* question) {
  expendable_thread = GetCurrentThreadId();
  return (*static_cast<const std::function<bool()>*>(question))() ? EXIT_SUCCESS : EXIT_FAILURE;
}

Guard silence_errors() {
  const int file = _fileno(stderr);
  const int before = _dup(file);
  const int nowhere = _open("NUL", _O_WRONLY);
  _dup2(nowhere, file);
  _close(nowhere);
  return {nullptr, [=](const void*) {
            std::fflush(stderr);
            _dup2(before, file);
            _close(before);
          }};
}

}  // namespace

const char kListSeparator = ';';

std::string environment_variable(const char* name) {
  const std::wstring wide_name = to_wide(name);
  return to_narrow(wide_result([&](wchar_t* text, DWORD room) {
    return GetEnvironmentVariableW(wide_name.c_str(), text, room);
  }));
}

// This sets both the C runtime's copy and the system's.
void set_variable(const char* name, const std::string& value) {
  _wputenv_s(to_wide(name).c_str(), to_wide(value).c_str());
}

long process_id() { return GetCurrentProcessId(); }

bool other_threads_are_gone() { return RtlDllShutdownInProgress() != 0; }

fs::path own_program() {
  return wide_result(
      [](wchar_t* text, DWORD room) { return GetModuleFileNameW(nullptr, text, room); });
}

// The shell's DLL is large, so only those who ask load it.
std::vector<std::string> own_arguments() {
  const auto split = function_in<wchar_t**(const wchar_t*, int*)>(
      LoadLibraryExW(L"shell32.dll", nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32), "CommandLineToArgvW");
  int count = 0;
  wchar_t** wide = split != nullptr ? split(GetCommandLineW(), &count) : nullptr;
  const Handle owner(static_cast<void*>(wide), LocalFree);
  std::vector<std::string> arguments(count);
  std::transform(wide, wide + count, arguments.begin(), to_narrow);
  return arguments;
}

// Those of the system's C runtime, which programs share unless they link their own.
std::vector<fs::path> open_files() {
  constexpr int kMostFiles = 8192;
  // By default, asking for a closed file ends the process.
  const auto before = _set_thread_local_invalid_parameter_handler(
      [](const wchar_t*, const wchar_t*, const wchar_t*, unsigned, std::uintptr_t) {});
  std::vector<fs::path> paths;
  for (int file = 0; file < kMostFiles; ++file) {
    const std::intptr_t handle = _get_osfhandle(file);
    if (handle < 0) continue;
    if (fs::path path = path_of(std::bit_cast<HANDLE>(handle)); !path.empty())
      paths.push_back(std::move(path));
  }
  _set_thread_local_invalid_parameter_handler(before);
  return paths;
}

bool stdout_is_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_OUTPUT_HANDLE), &mode) != 0;
}

Guard set_up_standard_streams() {
  for (std::FILE* stream : {stdin, stdout, stderr}) {
    if (_fileno(stream) >= 0) _setmode(_fileno(stream), _O_BINARY);
  }
  HANDLE console = GetStdHandle(STD_OUTPUT_HANDLE);
  DWORD mode = 0;
  const bool is_console = GetConsoleMode(console, &mode) != 0;
  if (is_console) SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  const UINT code_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  // The console outlives the program.
  return {nullptr, [=](const void*) {
            std::fflush(nullptr);
            SetConsoleOutputCP(code_page);
            if (is_console) SetConsoleMode(console, mode);
          }};
}

// A child could reach a file only by a name that outlasts it.
std::string open_lasting_file(const char* /*name*/) { return {}; }

// A process cannot be copied here, so a thread asks, which ends alone if it faults or aborts.
bool holds_in_child(const std::function<bool()>& question) {
  const Guard silence = silence_errors();
  const Handle handler(AddVectoredExceptionHandler(TRUE, end_on_fault),
                       RemoveVectoredExceptionHandler);
  const auto before = std::signal(SIGABRT, [](int) { end_if_expendable(); });
  const Handle thread =
      own(CreateThread(nullptr, 0, ask, const_cast<std::function<bool()>*>(&question), 0, nullptr));
  DWORD status = EXIT_FAILURE;
  const bool has_asked = thread && WaitForSingleObject(thread.get(), INFINITE) == WAIT_OBJECT_0 &&
                         GetExitCodeThread(thread.get(), &status);
  expendable_thread = 0;
  std::signal(SIGABRT, before);
  check_call(has_asked, "cannot start a thread");
  return status == EXIT_SUCCESS;
}

}  // namespace qj
