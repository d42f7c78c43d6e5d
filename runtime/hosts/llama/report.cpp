#include "report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "formats/control_characters.hpp"
#include "runtime/system/environment.hpp"

namespace quantjit::llama {
namespace {

using Line = std::array<char, 4096>;

std::atomic<void (*)(const char*)> print_line = nullptr;

}  // namespace

void say_with(void (*printer)(const char* line)) { print_line = printer; }

void say(std::string_view line) noexcept {
  Line text{};
  qj::mask_control_characters(std::span(text).first(line.copy(text.data(), text.size() - 1)));
  print_line.load()(text.data());
}

void Report::count_graph(std::uint64_t products, std::uint64_t attention_nodes) {
  ++graphs_;
  served_ += products;
  attended_ += attention_nodes;
}

void Report::add_time(std::string_view operation, bool is_ours, double seconds) {
  const std::scoped_lock lock(mutex_);
  times_[is_ours ? 1 : 0][operation] += seconds;
}

void Report::say_times() const {
  std::array<double, 2> sums{};
  for (const int side : {0, 1}) {
    for (const auto& [operation, seconds] : times_[side]) sums[side] += seconds;
  }
  const double percent = (sums[0] + sums[1]) / 100;
  for (const int side : {1, 0}) {
    std::vector<std::pair<std::string_view, double>> parts(times_[side].begin(),
                                                           times_[side].end());
    std::ranges::sort(parts, std::greater(), [](const auto& part) { return part.second; });
    std::string line = fmt::format("time in {}: {:.3f} s, {:.1f}%", side == 1 ? "quantjit" : "ggml",
                                   sums[side], sums[side] / percent);
    for (const auto& [operation, seconds] : parts)
      line += fmt::format("; {} {:.1f}%", operation, seconds / percent);
    if (percent > 0) say(line);
  }
}

void Report::decline(const std::string& tensor, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  declined_[reason].insert(tensor);
}

void Report::warn(std::string_view line) noexcept {
  const std::size_t hash = std::hash<std::string_view>()(line);
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(warned_, hash) != 0) return;
  warned_[warnings_++ % warned_.size()] = hash;
  say(line);
}

void Report::failure(const char* what, const char* cause) noexcept {
  Line line;
  const bool is_memory = cause == std::string_view(std::bad_alloc().what());
  std::snprintf(line.data(), line.size(), "cannot %s: %s", what,
                is_memory ? "out of memory" : cause);
  warn(line.data());
}

void Report::summarize() {
  const std::scoped_lock lock(mutex_);
  if (checked_ != 0) say(fmt::format("{} groups of nodes agreed with ggml", checked_.load()));
  if (served_ != 0 && !qj::switched_on("QUANTJIT_VERBOSE")) return;
  say(fmt::format("served {} matmuls and {} attention nodes", served_.load(), attended_.load()));
  for (const auto& [reason, names] : declined_) {
    say(fmt::format("declined {}{}: {}", *names.begin(),
                    names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "", reason));
  }
  say_times();
}

}  // namespace quantjit::llama
