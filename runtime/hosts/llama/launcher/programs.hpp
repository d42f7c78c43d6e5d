// What can be told of a program by its file, and where quantjit's own files lie.
#pragma once

#include <filesystem>
#include <string>

namespace quantjit::llama {

// Windows cannot preload a library.
inline constexpr bool kHasHook = sizeof QUANTJIT_HOOK_FILE > 1;

// Throws if it is neither beside quantjit-run nor among the installed libraries.
std::filesystem::path own_file(const char* name);

// With the ending that programs have on this system.
std::filesystem::path program_file(std::filesystem::path name);

// Completes "not attached, because PROGRAM ..."; empty unless it has ggml linked in.
std::string objection_to(const std::filesystem::path& program);

// The llama-server that an Ollama starts. Empty for any other program.
std::filesystem::path server_behind(const std::filesystem::path& program);

}  // namespace quantjit::llama
