#include "speed/report/markup.hpp"

#include <fmt/format.h>

#include "io/printable.hpp"

namespace jitbench {

std::string escaped(std::string_view text) {
  std::string result;
  for (const char symbol : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(symbol) != std::string_view::npos;
    result += special ? fmt::format("&#{};", int{symbol}) : std::string(1, symbol);
  }
  return result;
}

const char* colour_of(const Result& result) {
  if (result.is_ours()) return kOurColour;
  return result.is_defaults() ? kDefaultsColour : kPeerColour;
}

std::string describe_case(const Result& result) {
  return fmt::format("{} {} x {}, M = {}, {}, {}, {} thread{}", result.format, result.n, result.k,
                     result.m, result.method.activations, result.method.order, result.threads,
                     result.threads == 1 ? "" : "s");
}

std::string svg(double height, std::string_view title, std::string_view content) {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" role="img" aria-label="{}" )"
      "font-family=\"sans-serif\" font-size=\"13\" fill=\"#222\" "
      "style=\"background:#fff\">\n{}</svg>\n",
      kChartWidth, height, escaped(title), content);
}

std::string svg_text(double x, double y, std::string_view text, std::string_view attributes) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes,
                     escaped(text));
}

}  // namespace jitbench
