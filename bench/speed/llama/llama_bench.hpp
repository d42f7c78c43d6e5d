// A llama-bench that the user has, of llama.cpp or of a fork.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace jitbench {

using Arguments = std::vector<std::string>;

struct LlamaTest {
  const char* name;
  std::uint64_t tokens;
  bool generates = false;
};
inline constexpr std::array kLlamaTests{LlamaTest{"prompt of 512", 512}, LlamaTest{"4 tokens", 4},
                                        LlamaTest{"16 tokens", 16},
                                        LlamaTest{"generation", 32, true}};

// For each test; nothing where the program cannot run it.
using SecondsAToken = std::array<std::optional<double>, kLlamaTests.size()>;

struct LlamaWorkload {
  std::filesystem::path model;
  std::uint64_t threads = 0;
  std::uint64_t depth = 0;
  std::string cache = "f16";
};

class LlamaBench {
 public:
  // Finds out from the program's help what it can do.
  LlamaBench(const std::string& program, const LlamaWorkload& workload, const Arguments& further);

  LlamaBench with_plugin() const;
  // Those of which any may be the fastest.
  const std::vector<Arguments>& settings() const { return settings_; }
  // One run for all tests. It fails if the plug-in should have served and did not, or the reverse.
  SecondsAToken measure(const Arguments& setting) const;

 private:
  Arguments command_;
  std::vector<Arguments> settings_{Arguments()};
  bool times_prompts_ = true;
  bool has_plugin_ = false;
};

}  // namespace jitbench
