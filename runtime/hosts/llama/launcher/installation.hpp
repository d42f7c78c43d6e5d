// The commands --install, --remove and --check. They print their results, and throw their failures.
#pragma once

#include <filesystem>

#include "launcher/trial.hpp"

namespace quantjit::llama {

// Unless `command` then attaches, the given folder is left as it was. Without a command, it finds
// one.
void install(const std::filesystem::path& given, Command command);
void uninstall(const std::filesystem::path& given);
// Returns whether the program would be served as it is.
bool check(const Command& command);

}  // namespace quantjit::llama
