#include "authoring/slice_advice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "authoring/byte_map.hpp"

namespace jitbench {
namespace {

// The `repeat` axes that step through `addresses`; nothing if they are irregular.
std::optional<std::vector<std::string>> find_axes(const std::vector<int>& addresses) {
  std::vector<std::string> axes;
  for (std::size_t inner = 1; inner < addresses.size();) {
    const int step = addresses[inner] - addresses[0];
    std::size_t end = inner;
    while (end < addresses.size() && addresses[end] == addresses[end - inner] + step) ++end;
    std::size_t count = end / inner;
    while (count > 1 && addresses.size() % (inner * count) != 0) --count;
    if (count == 1) return {};
    axes.push_back(fmt::format("[{}, {}]", count, step));
    inner *= count;
  }
  return axes;
}

}  // namespace

BitAddresses bit_addresses(const Format& format, const quantjit::Field& field) {
  const qj_field_info info = field.info();
  const std::size_t span = format.info().block_weights / info.entries;
  BitAddresses addresses(info.width);
  for (std::size_t entry = 0; entry < info.entries; ++entry) {
    const qj_field_place place = field.locate(entry * span);
    for (std::size_t bit = 0; bit < info.width; ++bit) addresses[bit].push_back(place.bits[bit]);
  }
  return addresses;
}

std::string advise_slices(const char* field_name, const BitAddresses& addresses) {
  const auto follows = [](int low, int high) { return high == low + 1; };
  std::vector<std::string> slices;
  for (std::size_t first = 0; first < addresses.size();) {
    std::size_t end = first + 1;
    while (end < addresses.size() &&
           std::ranges::equal(addresses[end - 1], addresses[end], follows)) {
      ++end;
    }
    const auto axes = find_axes(addresses[first]);
    if (!axes) return {};
    const int start = addresses[first][0];
    slices.push_back(
        fmt::format("{{ byte = {}, {}width = {}, repeat = [{}] }}", start / kByteBits,
                    start % kByteBits != 0 ? fmt::format("bit = {}, ", start % kByteBits) : "",
                    end - first, fmt::join(*axes, ", ")));
    first = end;
  }
  return fmt::format("\nTry: {}.bits = [{}]", field_name, fmt::join(slices, ", "));
}

std::string advise_slices(const Format& format, const quantjit::Field& field,
                          std::span<const std::size_t> sources) {
  const qj_field_info info = field.info();
  if (info.scope != QJ_SCOPE_BLOCK || info.entries != sources.size()) return {};
  const std::size_t span = format.info().block_weights / info.entries;
  const BitAddresses given = bit_addresses(format, field);
  BitAddresses moved(info.width);
  for (const std::size_t source : sources) {
    if (field.locate(source * span).column != 0) return {};
    for (std::size_t bit = 0; bit < info.width; ++bit) moved[bit].push_back(given[bit][source]);
  }
  return advise_slices(info.name, moved);
}

}  // namespace jitbench
