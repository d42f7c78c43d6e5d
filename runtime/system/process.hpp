#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <system_error>
#include <vector>

namespace qj {

long process_id();
std::filesystem::path own_program();
// Those of main(), for a library that is not given them.
std::vector<std::string> own_arguments();
// As a shell would find it; `name` itself if it would not.
std::filesystem::path find_program(const std::string& name);
// Paths that lead to the files that are open.
std::vector<std::filesystem::path> open_files();
bool stdout_is_terminal();

void set_variable(const char* name, const std::string& value);
// An empty file that stays open across become_program. Children reach it by the path that is
// returned, which is empty if there is no such file.
std::string open_lasting_file(const char* name);
// Returns only on failure. `arguments` end with a null.
std::error_code become_program(char** arguments);

struct ProgramRun {
  std::string failure;  // such as "exited with status 1"; empty for success
  std::string output;
  std::string errors;
};
// Waits for a program that gets no input. Throws std::system_error if it cannot be started.
ProgramRun run_program(std::vector<std::string> arguments);

// Whether `question` returns true in a copy of this process, where it may crash in silence.
bool holds_in_child(const std::function<bool()>& question);

}  // namespace qj
