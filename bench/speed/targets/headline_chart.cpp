#include "speed/targets/headline_chart.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "speed/report/markup.hpp"

namespace jitbench {

std::string headline_chart(const std::vector<Sample>& samples, const std::string& caption) {
  constexpr double kLeft = 70;
  constexpr double kTop = 60;
  constexpr double kRow = 26;
  constexpr double kPanel = (kChartWidth - kLeft) / 2;
  constexpr double kBottom = kTop + kRow * kCoreFormats.size();
  double largest = 1;
  for (const std::string_view format : kCoreFormats) {
    for (const std::uint64_t m : {std::uint64_t{1}, kPrefillBatch}) {
      largest = std::max(largest, mean_of(samples, Figure::over_peers, m, format).value_or(0));
    }
  }
  const double scale = (kPanel - 70) / largest;
  std::string content = R"(<rect width="100%" height="100%" fill="white"/>)";
  content += svg_text(8, 20, "Speed over the fastest peer (dashed line), with int8 activations",
                      R"(font-weight="bold")");
  for (const std::uint64_t m : {std::uint64_t{1}, kPrefillBatch}) {
    const double left = kLeft + (m == 1 ? 0 : kPanel);
    content += svg_text(left, kTop - 10, m == 1 ? "Decode, M = 1" : "Prefill, M = 512");
    double y = kTop;
    for (const std::string_view format : kCoreFormats) {
      if (m == 1) content += svg_text(8, y + 14, format);
      if (const auto ratio = mean_of(samples, Figure::over_peers, m, format)) {
        content += fmt::format(R"(<rect x="{}" y="{}" width="{:.1f}" height="20" fill="{}"/>)",
                               left, y, *ratio * scale, kOurColour);
        content += svg_text(left + std::max(*ratio, 1.0) * scale + 6, y + 14,
                            fmt::format("{:.2f}x", *ratio));
      }
      y += kRow;
    }
    content += fmt::format(
        R"(<path d="M{:.1f} {}V{}" stroke="{}" stroke-width="2" stroke-dasharray="4 3"/>)",
        left + scale, kTop - 4, kBottom, kPeerColour);
  }
  return svg(kBottom + 30, caption,
             content + svg_text(8, kBottom + 20, caption, R"(font-size="11")"),
             R"(xmlns="http://www.w3.org/2000/svg")");
}

}  // namespace jitbench
