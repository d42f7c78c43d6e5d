#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "speed/report/charts.hpp"
#include "speed/report/markup.hpp"

namespace jitbench {
namespace {

constexpr double kHeight = 470;
constexpr double kLeft = 64;
constexpr double kRight = kChartWidth - 24;
constexpr double kTop = 36;
constexpr double kBottom = kHeight - 50;
constexpr const char* kCentred = R"(text-anchor="middle")";
constexpr const char* kFlushRight = R"(text-anchor="end")";

// Logarithmic, over the whole decades that hold `values`.
class Axis {
 public:
  Axis(const std::vector<double>& values, double start, double end)
      : low_(static_cast<int>(std::floor(std::log10(std::ranges::min(values) / kRoom)))),
        high_(static_cast<int>(std::ceil(std::log10(std::ranges::max(values) * kRoom)))),
        start_(start),
        end_(end) {}

  double operator()(double value) const {
    return start_ + (end_ - start_) * (std::log10(value) - low_) / (high_ - low_);
  }
  std::vector<double> ticks() const {
    std::vector<double> ticks;
    for (int power = low_; power <= high_; ++power) ticks.push_back(std::pow(10, power));
    return ticks;
  }

 private:
  static constexpr double kRoom = 1.2;

  int low_;
  int high_;
  double start_;
  double end_;
};

double operations_per_byte(const Result& result) {
  return result.gflops() / result.weight_gb_per_second();
}

std::string line(double x1, double y1, double x2, double y2, const char* colour) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"{}\"/>\n", x1, y1, x2, y2,
                     colour);
}

std::string mark(double x, double y, const char* colour, bool filled, std::string_view title) {
  return fmt::format(
      "<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"4.5\" stroke=\"{}\" stroke-width=\"2\" fill=\"{}\" "
      "opacity=\"0.85\"><title>{}</title></circle>\n",
      x, y, colour, filled ? colour : "#fff", escaped(title));
}

std::string draw_grid(const Axis& x, const Axis& y) {
  constexpr const char* kGrey = "#ddd";
  std::string marks;
  for (const double tick : x.ticks()) {
    marks += line(x(tick), kTop, x(tick), kBottom, kGrey);
    marks += svg_text(x(tick), kBottom + 18, fmt::format("{:g}", tick), kCentred);
  }
  for (const double tick : y.ticks()) {
    marks += line(kLeft, y(tick), kRight, y(tick), kGrey);
    marks += svg_text(kLeft - 8, y(tick) + 4, fmt::format("{:g}", tick), kFlushRight);
  }
  return marks + svg_text(0, 16, "GFLOP/s") +
         svg_text((kLeft + kRight) / 2, kHeight - 8, "operations per byte of weights", kCentred);
}

std::string draw_roofs(const Axis& x, const Axis& y, const Limits& limits) {
  constexpr const char* kBlack = "#222";
  const double bandwidth = limits.read_gb_per_second;
  const double highest = std::max(limits.fma_gflops, limits.integer_dot_gops);
  const double from = std::max(x.ticks().front(), y.ticks().front() / bandwidth);
  const double to =
      std::min(x.ticks().back(), (highest > 0 ? highest : y.ticks().back()) / bandwidth);
  std::string marks = line(x(from), y(from * bandwidth), x(to), y(to * bandwidth), kBlack);
  marks += svg_text(kLeft + 8, kTop + 18,
                    fmt::format("sloping roof: reading memory, {:.1f} GB/s", bandwidth));
  for (const auto& [name, peak] : {std::pair("f32 FMA", limits.fma_gflops),
                                   std::pair("integer dot product", limits.integer_dot_gops)}) {
    if (peak == 0) continue;
    marks += line(x(peak / bandwidth), y(peak), kRight, y(peak), kBlack);
    marks += svg_text(x(peak / bandwidth) + 48, y(peak) - 5, fmt::format("{}, {:.0f}", name, peak));
  }
  return marks;
}

std::string draw_legend(const std::vector<Result>& results) {
  std::string marks;
  double x = kLeft + 90;
  const auto add = [&](const char* colour, bool filled, const char* label) {
    marks += mark(x, 12, colour, filled, label) + svg_text(x + 10, 16, label);
    x += 130;
  };
  for (const auto& [colour, label] :
       {std::pair(kOurColour, "quantjit"), std::pair(kDefaultsColour, "its defaults"),
        std::pair(kPeerColour, "peers")}) {
    if (std::ranges::count(results, std::string_view(colour), colour_of) > 0) {
      add(colour, true, label);
    }
  }
  add("#222", true, "i8 mode");
  add("#222", false, "float mode");
  return marks;
}

}  // namespace

std::string roofline_chart(const std::vector<Result>& results, const Limits& limits) {
  std::vector<double> intensities = {1};
  std::vector<double> speeds = {limits.read_gb_per_second};
  for (const double peak : {limits.fma_gflops, limits.integer_dot_gops}) {
    if (peak == 0) continue;
    intensities.push_back(10 * peak / limits.read_gb_per_second);  // room for the roof's label
    speeds.push_back(peak);
  }
  for (const Result& result : results) {
    intensities.push_back(operations_per_byte(result));
    speeds.push_back(result.gflops());
  }
  const Axis x(intensities, kLeft, kRight);
  const Axis y(speeds, kBottom, kTop);

  std::string marks = draw_grid(x, y) + draw_roofs(x, y, limits) + draw_legend(results);
  // Backwards, so that quantjit's marks lie on top.
  std::for_each(results.rbegin(), results.rend(), [&](const Result& result) {
    marks += mark(x(operations_per_byte(result)), y(result.gflops()), colour_of(result),
                  result.method.activations == name_of(Activations::i8) ||
                      result.method.served >= Activations::w8a8,
                  fmt::format("{}: {}: {:.1f} GFLOP/s", result.method.engine, describe_case(result),
                              result.gflops()));
  });
  return svg(kHeight, "Roofline", marks);
}

}  // namespace jitbench
