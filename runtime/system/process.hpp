#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <system_error>
#include <vector>

#include "runtime/system/signals.hpp"

namespace qj {

long process_id();
// Windows ends them before it runs the static destructors of libraries.
bool other_threads_are_gone();
std::filesystem::path own_program();
// Those of main(), for a library that is not given them.
std::vector<std::string> own_arguments();
// As a shell would find it; `name` itself if it would not.
std::filesystem::path find_program(const std::string& name);
// Paths that lead to the files that are open.
std::vector<std::filesystem::path> open_files();
bool stdout_is_terminal();
// Meanwhile they pass bytes unchanged, and a terminal shows UTF-8 and colours. For programs.
[[nodiscard]] Guard set_up_standard_streams();

void set_variable(const char* name, const std::string& value);
// An empty file that stays open across become_program. Children reach it by the path that is
// returned, which is empty if there is no such file.
std::string open_lasting_file(const char* name);
// As a user would type it for one argument.
std::string for_shell(const std::string& text);
// Returns only on failure. `arguments` end with a null. Where a process cannot be replaced, it
// waits for the program, and exits with what `epilogue` makes of that's status.
std::error_code become_program(char** arguments, int (*epilogue)(int status));

struct ProgramRun {
  std::string failure;  // such as "exited with status 1"; empty for success
  std::string output;
  std::string errors;
};
// Waits for a program that gets no input. Throws std::system_error if it cannot be started.
ProgramRun run_program(std::vector<std::string> arguments);

// Whether `question` returns true in a copy of this process, where it may crash in silence. On
// Windows a thread stands in for the copy, so the question must change nothing and take no lock.
bool holds_in_child(const std::function<bool()>& question);

}  // namespace qj
