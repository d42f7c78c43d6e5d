// Results as one HTML page that needs no other file and no script.
#pragma once

#include <filesystem>
#include <vector>

#include "io/settings.hpp"
#include "speed/timing/result.hpp"

namespace jitbench {

class Report {
 public:
  // Fails now, not after the timing, if `path` cannot be written or is one of `inputs`. With an
  // empty path, nothing is ever written.
  Report(std::filesystem::path path, const std::vector<std::filesystem::path>& inputs);

  // Measures the machine's limits under the cap `isa`, for each thread count of the results.
  void write(const std::vector<Result>& results, Isa isa) const;

 private:
  std::filesystem::path path_;
};

}  // namespace jitbench
