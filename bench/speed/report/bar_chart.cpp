#include <fmt/format.h>

#include <algorithm>
#include <span>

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
std::string draw_case(std::span<const Result> results, double& baseline) {
  const double fastest = std::ranges::max(results, {}, &Result::gflops).gflops();
  std::string marks =
      svg_text(0, baseline, describe_case(results.front()), R"(font-weight="bold")");
  for (const Result& result : results) {
    baseline += kBarPitch;
    const double length = kLongestBar * result.gflops() / fastest;
    marks += svg_text(kBarLeft - kPadding, baseline, result.method.engine, R"(text-anchor="end")");
    marks +=
        fmt::format("<rect x=\"{}\" y=\"{}\" width=\"{:.1f}\" height=\"{}\" fill=\"{}\"/>\n",
                    kBarLeft, baseline - 0.8 * kBarHeight, length, kBarHeight, colour_of(result));
    marks += svg_text(kBarLeft + length + kPadding, baseline, describe_speed(result));
  }
  baseline += kBarPitch + kPadding;
  return marks;
}

}  // namespace

std::string bar_chart(const std::vector<Result>& results) {
  std::string marks;
  double baseline = kBarPitch;
  for (auto first = results.begin(); first != results.end();) {
    const auto next = std::ranges::find_if(first + 1, results.end(), &Result::is_ours);
    marks += draw_case({first, next}, baseline);
    first = next;
  }
  return svg(baseline - kBarPitch, "Speed in each case", marks);
}

}  // namespace jitbench
