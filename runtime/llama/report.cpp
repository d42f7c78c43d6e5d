#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace quantjit::llama {

void say(std::string line) {
  // A tensor's name comes from a file, and must not steer the terminal.
  std::ranges::replace_if(
      line, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, '?');
  std::fprintf(stderr, "quantjit: %s\n", line.c_str());
}

void Report::decline(const Tensor& tensor, const std::string& reason) {
  std::string name(tensor.name.begin(), std::ranges::find(tensor.name, '\0'));
  std::ranges::replace_if(
      name, [](unsigned char byte) { return byte >= 0x80; }, '?');
  const std::scoped_lock lock(mutex_);
  declined_[reason].insert(std::move(name));
}

void Report::warn(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  if (warnings_.insert(line).second) say(line);
}

void Report::summarize() {
  const std::scoped_lock lock(mutex_);
  const char* setting = std::getenv("QUANTJIT_VERBOSE");
  const bool verbose = setting != nullptr && *setting != '\0' && setting != std::string_view("0");
  if (!verbose && served_ != 0) return;
  say(fmt::format("served {} matmuls", served_.load()));
  for (const auto& [reason, names] : declined_) {
    say(fmt::format("declined {}{}: {}", *names.begin(),
                    names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "", reason));
  }
  if (served_ == 0 && declined_.empty()) {
    say("llama.cpp ran no product of quantized weights on the CPU with repacking on; leave out "
        "--no-repack, and beside a GPU add --no-host");
  }
}

}  // namespace quantjit::llama
