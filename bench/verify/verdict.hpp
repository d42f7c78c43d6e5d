#pragma once

#include <cstdint>
#include <string>

namespace jitbench {

struct Verdict {
  std::uint64_t checks = 0;
  std::uint64_t failures = 0;
  double worst_error = 0;  // of one output, relative to the magnitudes of its terms

  Verdict& operator+=(const Verdict& other);
  std::string summary() const;
  // Ends the command with an error if any check failed.
  void require_success() const;
};

// One check, which failed if there is a `problem`. That is then noted on stderr.
Verdict judge(const std::string& label, const std::string& problem, double error = 0);

}  // namespace jitbench
