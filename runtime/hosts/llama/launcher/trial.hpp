// Whether a program would be served without the launcher. It is started, and ends as soon as its
// ggml has loaded the back ends.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace quantjit::llama {

using Command = std::vector<std::string>;

struct Trial {
  std::string program;
  std::string problem;           // why the plug-in would not attach even if it were installed
  std::string attachment;        // otherwise, what it says then
  std::filesystem::path folder;  // where it is installed, or should be
  bool is_installed = false;
};

// A program without arguments must be one of llama.cpp's or whisper.cpp's, or an Ollama.
Trial try_program(Command command);

}  // namespace quantjit::llama
