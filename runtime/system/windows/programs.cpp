// The part of process.hpp that starts other programs.
#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "runtime/system/environment.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/process.hpp"
#include "runtime/system/windows/opening.hpp"

namespace qj {
namespace {

namespace fs = std::filesystem;

// Returns its exit status. It ends with this process, but the programs that it starts do not.
DWORD run_and_wait(const std::vector<std::string>& arguments, STARTUPINFOW streams) {
  std::wstring line;
  for (const std::string& argument : arguments)
    line += (line.empty() ? L"" : L" ") + to_wide(for_shell(argument));
  const fs::path program = openable(find_program(arguments.at(0)));
  const std::string failure = "cannot run " + arguments[0];

  const Handle job = own(CreateJobObjectW(nullptr, nullptr));
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
  SetInformationJobObject(job.get(), JobObjectExtendedLimitInformation, &limits, sizeof limits);

  streams.cb = sizeof streams;
  streams.dwFlags = STARTF_USESTDHANDLES;
  for (HANDLE stream : {streams.hStdInput, streams.hStdOutput, streams.hStdError})
    SetHandleInformation(stream, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  PROCESS_INFORMATION child{};
  check_call(CreateProcessW(program.c_str(), line.data(), nullptr, nullptr, TRUE, 0, nullptr,
                            nullptr, &streams, &child),
             failure.c_str());
  const Handle process = own(child.hProcess);
  CloseHandle(child.hThread);
  AssignProcessToJobObject(job.get(), process.get());
  DWORD status = 0;
  check_call(WaitForSingleObject(process.get(), INFINITE) == WAIT_OBJECT_0 &&
                 GetExitCodeProcess(process.get(), &status),
             failure.c_str());
  return status;
}

// Unlike a pipe, it never makes its writer wait.
class CapturedStream {
 public:
  CapturedStream() {
    const fs::path path = make_temporary_file();
    file_ = own(CreateFileW(path.c_str(), GENERIC_READ | GENERIC_WRITE, kShareAll, nullptr,
                            OPEN_EXISTING, FILE_FLAG_DELETE_ON_CLOSE, nullptr));
    check_call(file_ != nullptr);
  }

  HANDLE file() const { return file_.get(); }
  std::string text() const {
    std::string text(GetFileSize(file(), nullptr), '\0');
    DWORD bytes = 0;
    SetFilePointer(file(), 0, nullptr, FILE_BEGIN);
    check_call(ReadFile(file(), text.data(), text.size(), &bytes, nullptr));
    std::erase(text, '\r');
    return text;
  }

 private:
  Handle file_;
};

std::string failure_of(DWORD status) {
  constexpr DWORD kLeastException = 0x80000000;
  if (status == STATUS_DLL_NOT_FOUND) return "lacks a DLL that it needs";
  if (status >= kLeastException) return fmt::format("crashed (exception {:#X})", status);
  return status == 0 ? "" : fmt::format("exited with status {}", status);
}

}  // namespace

fs::path find_program(const std::string& name) {
  const std::vector<std::string> folders =
      is_plain_name(name) ? folders_in_variable("PATH") : std::vector<std::string>{""};
  const std::string file = lower_case(name).ends_with(".exe") ? name : name + ".exe";
  for (const std::string& folder : folders) {
    if (fs::path path = fs::path(folder) / file; path_exists(path)) return path;
  }
  return is_plain_name(name) && path_exists(file) ? file : name;
}

// A program gets one line, which its C runtime splits. Backslashes are special only before a quote.
std::string for_shell(const std::string& text) {
  if (!text.empty() && text.find_first_of(" \t\n\v\"&|<>^()") == std::string::npos) return text;
  std::string quoted = "\"";
  std::size_t backslashes = 0;
  for (const char symbol : text) {
    if (symbol == '"') quoted.append(backslashes + 1, '\\');
    backslashes = symbol == '\\' ? backslashes + 1 : 0;
    quoted += symbol;
  }
  return quoted.append(backslashes, '\\') + '"';
}

// A process cannot be replaced here, so it stands in for its child, to which it leaves Ctrl-C.
std::error_code become_program(char** arguments, int (*epilogue)(int status)) {
  std::vector<std::string> all;
  for (; *arguments != nullptr; ++arguments) all.emplace_back(*arguments);
  SetConsoleCtrlHandler([](DWORD) { return TRUE; }, TRUE);
  std::fflush(nullptr);
  try {
    std::exit(epilogue(run_and_wait(all, {.hStdInput = GetStdHandle(STD_INPUT_HANDLE),
                                          .hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE),
                                          .hStdError = GetStdHandle(STD_ERROR_HANDLE)})));
  } catch (const std::system_error& error) {
    return error.code();
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): Linux's writes to them
ProgramRun run_program(std::vector<std::string> arguments) {
  const Handle nothing = open_existing("NUL", GENERIC_READ);
  const CapturedStream output;
  const CapturedStream errors;
  const DWORD status = run_and_wait(
      arguments,
      {.hStdInput = nothing.get(), .hStdOutput = output.file(), .hStdError = errors.file()});
  return {failure_of(status), output.text(), errors.text()};
}

}  // namespace qj
