#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "dispatch/switches.hpp"
#include "formats/control_characters.hpp"

namespace quantjit::llama {

void say(std::string line) {
  qj::mask_control_characters(line);
  std::fprintf(stderr, "quantjit: %s\n", line.c_str());
}

void Report::decline(const Tensor& tensor, const std::string& reason) {
  std::string name(tensor.name.begin(), std::ranges::find(tensor.name, '\0'));
  const std::scoped_lock lock(mutex_);
  declined_[reason].insert(std::move(name));
}

void Report::warn(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  if (warnings_.insert(line).second) say(line);
}

void Report::summarize() {
  const std::scoped_lock lock(mutex_);
  if (served_ != 0 && !qj::switched_on("QUANTJIT_VERBOSE")) return;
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
