#include "verify/verdict.hpp"

#include <algorithm>

#include "io/terminal.hpp"

namespace jitbench {

Verdict& Verdict::operator+=(const Verdict& other) {
  checks += other.checks;
  failures += other.failures;
  worst_error = std::max(worst_error, other.worst_error);
  return *this;
}

std::string Verdict::summary() const {
  if (failures > 0) return fmt::format("FAILED {} of {} checks", failures, checks);
  return fmt::format("ok, {} checks, worst relative error {:.1e}", checks, worst_error);
}

void Verdict::require_success() const {
  if (failures == 0) return;
  fail("{} of {} checks failed, for the reasons above; --isa selects other kernels", failures,
       checks);
}

Verdict judge(const std::string& label, const std::string& problem, double error) {
  if (!problem.empty()) note(fmt::format("FAILED {}: {}", printable(label), problem));
  return {.checks = 1, .failures = problem.empty() ? 0U : 1U, .worst_error = error};
}

}  // namespace jitbench
