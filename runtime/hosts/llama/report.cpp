#include "report.hpp"

#include <fmt/format.h>

#include "dispatch/switches.hpp"
#include "formats/control_characters.hpp"

namespace quantjit::llama {
namespace {

std::atomic<void (*)(const char*)> print_line = nullptr;

}  // namespace

void say_with(void (*printer)(const char* line)) { print_line = printer; }

void say(std::string line) {
  qj::mask_control_characters(line);
  print_line.load()(line.c_str());
}

void Report::decline(const std::string& tensor, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  declined_[reason].insert(tensor);
}

void Report::warn(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  if (warnings_.insert(line).second) say(line);
}

void Report::summarize() {
  const std::scoped_lock lock(mutex_);
  if (served_ != 0 && !qj::switched_on("QUANTJIT_VERBOSE")) return;
  say(fmt::format("served {} matmuls and {} attention nodes", served_.load(), attended_.load()));
  for (const auto& [reason, names] : declined_) {
    say(fmt::format("declined {}{}: {}", *names.begin(),
                    names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "", reason));
  }
}

}  // namespace quantjit::llama
