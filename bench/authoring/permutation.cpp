#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "authoring/block_edits.hpp"
#include "authoring/causes.hpp"
#include "authoring/slice_advice.hpp"

namespace jitbench {
namespace {

using quantjit::Field;
using Sources = std::vector<std::size_t>;

struct Permutation {
  Sources sources;  // empty if there is none
  bool ambiguous = false;

  bool moves_anything() const { return !std::ranges::is_sorted(sources); }
  std::string text() const {
    constexpr std::size_t kMostShown = 32;
    const std::size_t shown = std::min(kMostShown, sources.size());
    return fmt::format("{}{}{}", fmt::join(std::span(sources).first(shown), " "),
                       shown < sources.size() ? " ..." : "",
                       ambiguous ? "\nOther orders fit too; more random blocks would decide" : "");
  }
};

// Gives each of `count` positions a source of its own that suits it.
Permutation find_permutation(
    std::size_t count, const std::function<bool(std::size_t position, std::size_t source)>& suits) {
  Permutation found;
  Sources unused(count);
  std::iota(unused.begin(), unused.end(), 0);
  for (std::size_t position = 0; position < count; ++position) {
    const auto suitable = [&](std::size_t source) { return suits(position, source); };
    const auto source = std::ranges::find_if(unused, suitable);
    if (source == unused.end()) return {};
    found.sources.push_back(*source);
    found.ambiguous |= std::any_of(source + 1, unused.end(), suitable);
    unused.erase(source);
  }
  return found;
}

// Slices of the fields that change from weight to weight cannot move a weight to another scale.
bool keeps_coarse_entries(const Field& field, const Sources& sources) {
  if (field.info().entries == sources.size()) return true;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (field.locate(i).entry != field.locate(sources[i]).entry) return false;
  }
  return true;
}

// The values before the transform if every entry i held the code of entry sources[i].
std::vector<float> values_with_codes_from(const AnyWeights& row_major, const Field& field,
                                          const Sources& sources) {
  std::vector<std::uint32_t> moved(sources.size());
  return values_after(row_major, [&](std::span<std::byte> block) {
    const std::vector<std::uint32_t> codes = field.unpack(block);
    std::ranges::transform(sources, moved.begin(), [&](std::size_t from) { return codes[from]; });
    field.pack(moved, block);
  });
}

// Rotating the codes one entry at a time tries every source in every position.
Permutation find_entry_permutation(const AnyWeights& sample, const Field& field,
                                   const Reference& reference) {
  const std::size_t entries = field.info().entries;
  const std::size_t span = sample.format().info().block_weights / entries;
  std::vector<bool> ruled_out(entries * entries);
  Sources rotation(entries);
  std::iota(rotation.begin(), rotation.end(), 0);
  for (std::size_t turn = 0; turn < entries; ++turn) {
    const std::vector<float> values = values_with_codes_from(sample, field, rotation);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::size_t entry = i / span % entries;
      if (!reference.accepts(i, values[i])) ruled_out[entry * entries + rotation[entry]] = true;
    }
    std::rotate(rotation.begin(), rotation.begin() + 1, rotation.end());
  }
  return find_permutation(entries, [&](std::size_t entry, std::size_t source) {
    return !ruled_out[entry * entries + source];
  });
}

}  // namespace

std::string diagnose_permuted_values(const Format& format, std::span<const float> stored,
                                     const Reference& reference) {
  const std::size_t block = format.info().block_weights;
  const Permutation found = find_permutation(block, [&](std::size_t position, std::size_t source) {
    for (std::size_t first = 0; first < stored.size(); first += block) {
      if (!reference.accepts(first + position, stored[first + source])) return false;
    }
    return true;
  });
  if (!found.moves_anything()) return {};

  std::string text =
      "values permuted within a block. In order, the expected values are the descriptor's "
      "elements\n" +
      found.text();
  const std::vector<Field> fields = Field::all_of(format);
  if (std::ranges::all_of(
          fields, [&](const Field& field) { return keeps_coarse_entries(field, found.sources); })) {
    for (const Field& field : fields) text += advise_slices(format, field, found.sources);
  }
  return text;
}

std::string diagnose_permuted_entries(const AnyWeights& row_major, const Reference& reference) {
  const Format format = row_major.format();
  for (const Field& field : Field::all_of(format)) {
    if (field.info().entries == 1 || !has_separate_entries(format, field)) continue;
    const Permutation found = find_entry_permutation(first_weights(row_major), field, reference);
    if (!found.moves_anything() ||
        !reference.matches(values_with_codes_from(row_major, field, found.sources))) {
      continue;
    }
    return fmt::format(
        "entries of {} permuted within a block. In order, the right ones are the "
        "descriptor's\n{}{}",
        field.info().name, found.text(), advise_slices(format, field, found.sources));
  }
  return {};
}

}  // namespace jitbench
