#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "authoring/block_edits.hpp"
#include "authoring/byte_map.hpp"
#include "authoring/causes.hpp"
#include "authoring/slice_advice.hpp"

namespace jitbench {
namespace {

using quantjit::Field;

constexpr std::size_t kWidestSolvedCode = 8;  // every code is tried
constexpr std::size_t kMostPlanes = 64;       // every pair is tried

bool bit_at(std::span<const std::byte> block, int address) {
  return (std::to_integer<int>(block[address / kByteBits]) >> address % kByteBits & 1) != 0;
}

// The values if bit to[i] of each block held what bit from[i] does.
std::vector<float> values_with_bits_moved(const AnyWeights& row_major, const std::vector<int>& from,
                                          const std::vector<int>& to) {
  std::vector<std::byte> before;
  return values_after(row_major, [&](std::span<std::byte> block) {
    before.assign(block.begin(), block.end());
    for (std::size_t i = 0; i < to.size(); ++i) {
      if (bit_at(before, from[i]) != bit_at(before, to[i]))
        block[to[i] / kByteBits] ^= std::byte{1} << to[i] % kByteBits;
    }
  });
}

std::vector<int> flattened(const BitAddresses& addresses) {
  std::vector<int> all;
  for (const std::vector<int>& plane : addresses) all.insert(all.end(), plane.begin(), plane.end());
  return all;
}

// The bits that are set, and those that are clear, in some code that gives the expected values.
struct RightCodes {
  std::uint32_t set = 0;
  std::uint32_t clear = 0;

  bool allow(std::size_t bit, bool value) const { return ((value ? set : clear) >> bit & 1) != 0; }
};

// By block and then by entry, supposing that the other fields are right.
std::vector<RightCodes> find_right_codes(const AnyWeights& sample, const Field& field,
                                         const Reference& reference) {
  const qj_field_info info = field.info();
  const std::size_t span = sample.format().info().block_weights / info.entries;
  std::vector<RightCodes> found(sample.out() * sample.in() / span);
  for (std::uint32_t code = 0; code < 1U << info.width; ++code) {
    const std::vector<std::uint32_t> codes(info.entries, code);
    const std::vector<float> values =
        values_after(sample, [&](std::span<std::byte> block) { field.pack(codes, block); });
    for (std::size_t entry = 0; entry < found.size(); ++entry) {
      std::size_t i = entry * span;
      while (i < (entry + 1) * span && reference.accepts(i, values[i])) ++i;
      if (i != (entry + 1) * span) continue;
      found[entry].set |= code;
      found[entry].clear |= ~code;
    }
  }
  return found;
}

// Deals the field's bits out anew, so that each holds the right value in every block of the
// sample. Empty if that fails.
BitAddresses find_right_addresses(const AnyWeights& sample, const BitAddresses& given,
                                  const std::vector<RightCodes>& right) {
  const std::vector<std::span<const std::byte>> blocks = blocks_of(sample);
  const std::size_t entries = given[0].size();
  const auto suits = [&](std::size_t bit, std::size_t entry, int address) {
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      if (!right[block * entries + entry].allow(bit, bit_at(blocks[block], address))) return false;
    }
    return true;
  };
  // What suits stays, so that no more is blamed than must be.
  std::vector<std::pair<std::size_t, std::size_t>> wrong;
  std::vector<int> unused;
  for (std::size_t bit = 0; bit < given.size(); ++bit) {
    for (std::size_t entry = 0; entry < entries; ++entry) {
      if (!suits(bit, entry, given[bit][entry])) wrong.emplace_back(bit, entry);
    }
  }
  unused.reserve(wrong.size());
  for (const auto& [bit, entry] : wrong) unused.push_back(given[bit][entry]);
  BitAddresses found = given;
  for (const auto& place : wrong) {
    const auto source = std::ranges::find_if(
        unused, [&](int address) { return suits(place.first, place.second, address); });
    if (source == unused.end()) return {};
    found[place.first][place.second] = *source;
    unused.erase(source);
  }
  return found;
}

std::string address_text(int address) {
  return fmt::format("byte {} bit {}", address / kByteBits, address % kByteBits);
}

std::string describe_misplaced(const char* name, const BitAddresses& given,
                               const BitAddresses& found) {
  std::vector<std::size_t> bits;
  for (std::size_t bit = 0; bit < given.size(); ++bit) {
    if (given[bit] != found[bit]) bits.push_back(bit);
  }
  const auto [wrong, right] = std::ranges::mismatch(given[bits[0]], found[bits[0]]);
  return fmt::format(
      "bits of {0} misplaced: its slices read the wrong places for bit{1} {2} of the code. For "
      "instance, bit {3} of {0}[{4}] is at {5}, not at {6}{7}",
      name, bits.size() > 1 ? "s" : "", fmt::join(bits, ", "), bits[0],
      wrong - given[bits[0]].begin(), address_text(*right), address_text(*wrong),
      advise_slices(name, found));
}

// Bits of a field that one slice, or all of them, could have given.
struct Plane {
  std::string field;
  std::string name;
  std::size_t width = 0;
  std::vector<int> addresses;
};

// The whole field, and then its runs of adjacent bits, for entries that split alike.
void add_planes(const char* name, const BitAddresses& addresses, std::vector<Plane>& planes) {
  const std::size_t width = addresses.size();
  const std::size_t entries = addresses[0].size();
  std::map<std::pair<std::size_t, std::size_t>, std::vector<std::size_t>> entries_by_run;
  for (std::size_t entry = 0; entry < entries; ++entry) {
    for (std::size_t first = 0, end = 1; first < width; ++end) {
      if (end < width && addresses[end][entry] == addresses[end - 1][entry] + 1) continue;
      entries_by_run[{first, end}].push_back(entry);
      first = end;
    }
  }
  planes.push_back({name, name, width, flattened(addresses)});
  if (entries_by_run.size() == 1) return;
  for (const auto& [run, members] : entries_by_run) {
    Plane plane{name,
                fmt::format("bits {}-{} of {}[{}..{}]", run.first, run.second - 1, name,
                            members.front(), members.back()),
                run.second - run.first};
    for (std::size_t bit = run.first; bit < run.second; ++bit) {
      for (const std::size_t entry : members) plane.addresses.push_back(addresses[bit][entry]);
    }
    planes.push_back(std::move(plane));
  }
}

}  // namespace

std::string diagnose_misplaced_bits(const AnyWeights& row_major, const Reference& reference) {
  const Format format = row_major.format();
  const AnyWeights sample = first_weights(row_major);
  for (const Field& field : Field::all_of(format)) {
    if (field.info().width > kWidestSolvedCode || !has_separate_entries(format, field)) continue;
    const BitAddresses given = bit_addresses(format, field);
    const BitAddresses found =
        find_right_addresses(sample, given, find_right_codes(sample, field, reference));
    if (!found.empty() && found != given &&
        reference.matches(values_with_bits_moved(row_major, flattened(found), flattened(given)))) {
      return describe_misplaced(field.info().name, given, found);
    }
  }
  return {};
}

std::string diagnose_swapped_bits(const AnyWeights& row_major, const Reference& reference) {
  const Format format = row_major.format();
  std::vector<Plane> planes;
  for (const Field& field : Field::all_of(format)) {
    if (has_separate_entries(format, field))
      add_planes(field.info().name, bit_addresses(format, field), planes);
  }
  planes.resize(std::min(planes.size(), kMostPlanes));
  const AnyWeights sample = first_weights(row_major);
  for (auto a = planes.begin(); a != planes.end(); ++a) {
    for (auto b = a + 1; b != planes.end(); ++b) {
      if (a->field == b->field || a->width != b->width ||
          a->addresses.size() != b->addresses.size()) {
        continue;
      }
      const std::vector<int> from = flattened({a->addresses, b->addresses});
      const std::vector<int> to = flattened({b->addresses, a->addresses});
      if (reference.matches(values_with_bits_moved(sample, from, to)) &&
          reference.matches(values_with_bits_moved(row_major, from, to))) {
        return fmt::format(
            "{} and {} swapped: each is read from the other's place. Exchange the slices that "
            "start at {} and at {}",
            a->name, b->name, address_text(a->addresses[0]), address_text(b->addresses[0]));
      }
    }
  }
  return {};
}

}  // namespace jitbench
