#include "weights/tally.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "weights/memory_budget.hpp"

namespace quantjit::llama {
namespace {

struct Part {
  std::uint64_t bytes = 0;
  std::map<std::string, std::uint64_t> by_reason;
  int percent = 0;

  std::string explained(std::string_view words) const {
    if (by_reason.empty()) return {};
    const auto main =
        std::ranges::max_element(by_reason, {}, [](const auto& entry) { return entry.second; });
    return fmt::format("; {} {}because {}", words, by_reason.size() > 1 ? "mainly " : "",
                       main->first);
  }
};

}  // namespace

void Tally::add(Outcome outcome) {
  if (outcome.name.empty()) return nameless_.push_back(std::move(outcome));
  const auto [entry, is_new] = named_.try_emplace(outcome.name, outcome);
  if (!is_new && outcome.service > entry->second.service) entry->second = std::move(outcome);
}

std::vector<Outcome> Tally::matrices() const {
  // A model without an output matrix multiplies by its token embeddings.
  const bool is_tied = !named_.contains("output.weight");
  std::vector<Outcome> matrices = nameless_;
  for (const auto& [name, outcome] : named_) {
    if (!name.ends_with("_embd.weight") || (is_tied && name == "token_embd.weight"))
      matrices.push_back(outcome);
  }
  return matrices;
}

std::string summary_of(const std::vector<Outcome>& matrices) {
  std::array<Part, 3> parts;
  std::uint64_t total = 0;
  for (const Outcome& outcome : matrices) {
    Part& part = parts[static_cast<int>(outcome.service)];
    part.bytes += outcome.bytes;
    part.by_reason[outcome.reason] += outcome.bytes;
    total += outcome.bytes;
  }
  // 0% means none, and 100% all.
  int unassigned = 100;
  for (Part& part : parts) {
    if (part.bytes != 0) part.percent = std::max(1, static_cast<int>(100 * part.bytes / total));
    unassigned -= part.percent;
  }
  std::ranges::max_element(parts, {}, &Part::bytes)->percent += unassigned;

  const auto& [in_place, left, prepacked] = parts;
  return fmt::format("{:.1f} MiB of weights: {}% prepacked, {}% served in place, {}% left{}{}",
                     static_cast<double>(total) / kMebibyte, prepacked.percent, in_place.percent,
                     left.percent, in_place.explained("in place"), left.explained("left"));
}

}  // namespace quantjit::llama
