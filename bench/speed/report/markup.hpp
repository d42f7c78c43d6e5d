// What the page and its charts have in common.
#pragma once

#include <string>
#include <string_view>

#include "speed/timing/result.hpp"

namespace jitbench {

inline constexpr double kChartWidth = 860;
// Told apart with any kind of colour vision.
inline constexpr const char* kOurColour = "#0072b2";
inline constexpr const char* kDefaultsColour = "#999999";
inline constexpr const char* kPeerColour = "#e69f00";

std::string escaped(std::string_view text);
const char* colour_of(const Result& result);
std::string describe_case(const Result& result);

std::string svg(double height, std::string_view title, std::string_view content);
// Escapes `text`.
std::string svg_text(double x, double y, std::string_view text, std::string_view attributes = "");

}  // namespace jitbench
