#include "formats/quantize/fitting_formats.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "formats/descriptor/catalog.hpp"
#include "formats/error.hpp"
#include "formats/layout/matrix.hpp"
#include "formats/quantize/method.hpp"

namespace qj {
namespace {

constexpr std::size_t kFewestNamed = 3;
constexpr std::size_t kMostNamed = 6;
// How much further in size, as a ratio, a format may be than the nearest that fits.
constexpr double kSimilarSize = 1.3;

std::vector<std::string> fitting_formats(const Format& wanted, std::uint64_t in) {
  std::vector<FormatPtr> formats = builtin_formats();
  std::erase_if(formats, [&](const FormatPtr& format) {
    // Few programs read the rotated formats, so they stand in only for one another.
    const bool adds_rotation = wanted.transform.stages.empty() && !format->transform.stages.empty();
    return in % format->in_multiple != 0 || adds_rotation || !can_quantize(*format);
  });
  const auto distance = [&](const FormatPtr& format) {
    const double ratio = format->bits_per_weight() / wanted.bits_per_weight();
    return std::max(ratio, 1 / ratio);
  };
  std::ranges::stable_sort(formats, {}, distance);
  std::vector<std::string> names;
  for (const FormatPtr& format : formats) {
    const bool is_similar = distance(format) <= kSimilarSize * distance(formats[0]);
    if (names.size() >= (is_similar ? kMostNamed : kFewestNamed)) break;
    names.push_back(fmt::format("{} ({:g})", format->name, format->bits_per_weight()));
  }
  return names;
}

}  // namespace

void require_whole_blocks(const Format& format, std::uint64_t out, std::uint64_t in) {
  if (in % format.in_multiple == 0) return;
  try {
    static_cast<void>(Geometry(format, Order::row_major, out, in));
  } catch (const Error& error) {
    fail(error.fault(), "{}. The formats that fit and are nearest to its {:g} bits a weight: {}",
         error.what(), format.bits_per_weight(), fmt::join(fitting_formats(format, in), ", "));
  }
}

}  // namespace qj
