#include "report.hpp"

#include <fmt/format.h>

#include "dispatch/switches.hpp"
#include "formats/control_characters.hpp"

namespace quantjit::llama {
namespace {

std::atomic<void (*)(const char*)> print_line = nullptr;

void say_declined(const std::string& first, std::size_t count, const std::string& reason) {
  say(fmt::format("declined {}{}: {}", first,
                  count > 1 ? fmt::format(" and {} more", count - 1) : "", reason));
}

}  // namespace

void say_with(void (*printer)(const char* line)) { print_line = printer; }

void say(std::string line) {
  qj::mask_control_characters(line);
  print_line.load()(line.c_str());
}

void Report::decline(const Tensor& tensor, const std::string& reason) {
  std::string name = host_.describe(tensor);
  const std::scoped_lock lock(mutex_);
  if (name == tensor.label()) {
    declined_[reason].insert(std::move(name));
  } else {
    ++nameless_[{std::move(name), reason}];
  }
}

void Report::warn(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  if (warnings_.insert(line).second) say(line);
}

void Report::summarize() {
  const std::scoped_lock lock(mutex_);
  if (served_ != 0 && !qj::switched_on("QUANTJIT_VERBOSE")) return;
  say(fmt::format("served {} matmuls and {} attention nodes", served_.load(), attended_.load()));
  for (const auto& [reason, names] : declined_) say_declined(*names.begin(), names.size(), reason);
  for (const auto& [key, count] : nameless_) say_declined(key.first, count, key.second);
}

}  // namespace quantjit::llama
