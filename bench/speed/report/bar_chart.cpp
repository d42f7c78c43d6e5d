#include <fmt/format.h>

#include <algorithm>

#include "speed/report/charts.hpp"
#include "speed/report/markup.hpp"

namespace jitbench {
namespace {

constexpr double kBarPitch = 20;
constexpr double kBarHeight = 15;
constexpr double kBarLeft = 200;
constexpr double kLongestBar = 330;
constexpr double kPadding = 8;

std::string describe_speed(const Result& result) {
  std::string text = fmt::format("{:.1f} GFLOP/s", result.gflops());
  if (!result.is_ours()) return text;
  if (result.vs_defaults) text += fmt::format(", {:.2f}x defaults", *result.vs_defaults);
  if (result.vs_best_peer) text += fmt::format(", {:.2f}x best peer", *result.vs_best_peer);
  return text;
}

// Moves `baseline` past what it draws.
std::string draw_group(const BarGroup& group, double& baseline) {
  const double fastest = std::ranges::max(group.bars, {}, &Bar::speed).speed;
  std::string marks = svg_text(0, baseline, group.title, R"(font-weight="bold")");
  for (const Bar& bar : group.bars) {
    baseline += kBarPitch;
    const double length = kLongestBar * bar.speed / fastest;
    marks += svg_text(kBarLeft - kPadding, baseline, bar.name, R"(text-anchor="end")");
    marks += fmt::format("<rect x=\"{}\" y=\"{}\" width=\"{:.1f}\" height=\"{}\" fill=\"{}\"/>\n",
                         kBarLeft, baseline - 0.8 * kBarHeight, length, kBarHeight, bar.colour);
    marks += svg_text(kBarLeft + length + kPadding, baseline, bar.caption);
  }
  baseline += kBarPitch + kPadding;
  return marks;
}

}  // namespace

std::string bar_chart(const std::vector<BarGroup>& groups) {
  std::string marks;
  double baseline = kBarPitch;
  for (const BarGroup& group : groups) marks += draw_group(group, baseline);
  return svg(baseline - kBarPitch, "Speed in each case", marks);
}

std::string bar_chart(const std::vector<Result>& results) {
  std::vector<BarGroup> groups;
  for (const Result& result : results) {
    if (groups.empty() || result.is_ours()) groups.push_back({.title = describe_case(result)});
    groups.back().bars.push_back(
        {result.method.engine, result.gflops(), describe_speed(result), colour_of(result)});
  }
  return bar_chart(groups);
}

}  // namespace jitbench
