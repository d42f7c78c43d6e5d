#include "authoring/slice_advice.hpp"

#include <fmt/format.h>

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

std::string advise_slices(const Format& format, const quantjit::Field& field,
                          std::span<const std::size_t> sources) {
  const qj_field_info info = field.info();
  if (info.scope != QJ_SCOPE_BLOCK || info.entries != sources.size()) return {};
  const std::size_t span = format.info().block_weights / info.entries;
  std::vector<std::vector<int>> addresses(info.width);  // by bit of the code, then by entry
  for (const std::size_t source : sources) {
    const qj_field_place place = field.locate(source * span);
    if (place.column != 0) return {};
    for (std::size_t bit = 0; bit < info.width; ++bit) addresses[bit].push_back(place.bits[bit]);
  }
  const auto follows = [](int low, int high) { return high == low + 1; };
  std::vector<std::string> slices;
  for (std::size_t first = 0; first < info.width;) {
    std::size_t end = first + 1;
    while (end < info.width && std::ranges::equal(addresses[end - 1], addresses[end], follows)) {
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
  return fmt::format("\nTry: {}.bits = [{}]", info.name, fmt::join(slices, ", "));
}

}  // namespace jitbench
